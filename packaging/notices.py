"""THIRD-PARTY-NOTICES.txt: the licence of everything in the bundle, taken from the copies that were bundled."""

import json
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from urllib.request import urlopen

from contents import TocEntry, is_from_system, list_runtime_distributions
from layout import ROOT

NOTICES_FILE_NAME = "THIRD-PARTY-NOTICES.txt"
LICENCE_FILE = re.compile(r"(?i)licen[cs]e|copying|notice")
QT_NOTICE = """\
Doorlatch uses Qt and PySide6 {version}, unchanged, under the GNU Lesser General Public License, version 3.
Their libraries are separate files in the PySide6 and shiboken6 folders, and you may replace them with your own builds.
Their source: https://download.qt.io/official_releases/
The notices of the code that Qt itself contains: https://doc.qt.io/qt-6/licenses-used-in-qt.html"""

Section = tuple[str, str]


def write_notices(directory: Path, binaries: list[TocEntry]) -> Path:
    sections = [("Doorlatch", _read_files([ROOT / "LICENSE"])), *_iterate_python_sections(), *_iterate_qt_sections()]
    sections += map(_build_library_section, [*list_runtime_distributions(), metadata.distribution("pyinstaller")])
    sections += [*_iterate_debian_sections(binaries), *_iterate_conda_sections(binaries)]
    text = "\n\n".join(f"{'=' * 79}\n{title}\n{'=' * 79}\n{body}" for title, body in sections)
    (directory / NOTICES_FILE_NAME).write_text(f"{text}\n", encoding="utf-8")
    return directory / NOTICES_FILE_NAME


def is_copyleft(licence: str) -> bool:
    """Whether every choice that the licence offers is the GPL or the AGPL."""
    return all(re.search(r"\bA?GPL", choice) for choice in re.split(r" OR |; ", licence))


def _build_library_section(library: metadata.Distribution) -> Section:
    fields = library.metadata
    classifiers = [
        classifier.rpartition(":: ")[2]
        for classifier in fields.get_all("Classifier", [])
        if classifier.startswith("License")
    ]
    licence = fields.get("License-Expression") or "; ".join(classifiers) or fields.get("License", "").partition("\n")[0]
    # Of PyInstaller only the bootloader is bundled, which its licence excepts from the GPL.
    if is_copyleft(licence) and library.name != "pyinstaller":
        sys.exit(f"{library.name} is under {licence}, and so cannot ship with Doorlatch. Use another library.")
    files = (file for file in library.files or () if LICENCE_FILE.search(str(file)))
    texts = _read_files(
        Path(file.locate()) for file in files if file.suffix not in (".py", ".pyc", ".so", ".pyd", ".js")
    )
    return f"{library.name} {library.version} ({licence or 'see below'})", texts or fields.get("License", licence)


def _iterate_python_sections() -> Iterator[Section]:
    directories = (Path(sysconfig.get_path("stdlib")), Path(sys.base_prefix))
    yield (
        f"Python {sys.version.split()[0]}",
        _read_files([next(file for directory in directories for file in directory.glob("LICENSE*.txt"))]),
    )


def _iterate_qt_sections() -> Iterator[Section]:
    """The wheels carry no licence text, and the LGPL requires its own and the GPL's."""
    yield "Qt and PySide6", QT_NOTICE.format(version=metadata.version("PySide6-Essentials"))
    for name in ("LGPL", "GPL"):
        if (local := Path(f"/usr/share/common-licenses/{name}-3")).exists():
            yield f"GNU {name}, version 3", _read_files([local])
        else:
            with urlopen(f"https://www.gnu.org/licenses/{name.lower()}-3.0.txt", timeout=60) as response:
                yield f"GNU {name}, version 3", response.read().decode()


def _iterate_debian_sections(binaries: list[TocEntry]) -> Iterator[Section]:
    """Debian's texts also serve for the copies that some builds of Python bring, which come with none."""
    packages = set()
    for name, source, _ in sorted(set(binaries)):
        is_pythons = Path(source).parent == Path(sys.base_prefix, "lib").resolve() and not name.startswith("libpython")
        if sys.platform == "linux" and (is_from_system(source) or is_pythons):
            owners = subprocess.run(["dpkg-query", "--search", f"*/{Path(name).name}"], capture_output=True, text=True)
            packages |= {line.partition(":")[0] for line in owners.stdout.splitlines()}
            if owners.returncode:
                error_message = f"No licence text was found for {name}. Build a release with Debian's own libraries."
                if not is_pythons:
                    sys.exit(error_message)
                print(error_message)
    for package in sorted(packages):
        yield package, _read_files([Path("/usr/share/doc", package, "copyright")])


def _iterate_conda_sections(binaries: list[TocEntry]) -> Iterator[Section]:
    """Under Wine, Python and the libraries that it needs are conda-forge's packages."""
    sources = {Path(source) for _, source, _ in binaries}
    for record in sorted(Path(sys.base_prefix).glob("conda-meta/*.json")):
        package = json.loads(record.read_bytes())
        if package["name"] != "python" and any(Path(sys.base_prefix, file) in sources for file in package["files"]):
            files = Path(package["extracted_package_dir"], "info", "licenses").rglob("*")
            files = (file for file in files if file.suffix.lower() not in (".docx", ".rtf"))
            yield (
                f"{package['name']} {package['version']} ({package['license']})",
                _read_files(files) or package["license"],
            )


def _read_files(files: Iterable[Path]) -> str:
    return "\n\n".join(file.read_text(encoding="utf-8", errors="replace").strip() for file in files if file.is_file())
