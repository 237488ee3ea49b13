"""Selects the modules and files of the bundle."""

import ast
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from layout import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from doorlatch_core.install.locations import PACKAGES

CODE_PACKAGES = [package for package in PACKAGES if package != "doorlatch_resources"]
# These are imported by name, or import their own parts so, which PyInstaller cannot see.
LAZY_PACKAGES = ("alembic", "filelock", "mcp", "mcp_types", "pg8000", "sqlglot")
UNUSED_PARTS = ("alembic.templates", "alembic.testing", "mcp.cli", "sqlglot.executor")
DATA_PACKAGES = ("doorlatch_resources", "publicsuffixlist", *(["distlib"] if sys.platform == "win32" else []))
# readline is under the GPL.
UNUSED_MODULES = ["readline", "tkinter", "curses", "pydoc_data", "unittest", "test"]
UNUSED_MODULES += ["PySide6.QtNetwork", "sqlalchemy.testing", "sqlalchemy.ext.mypy"]
# The other hooks import what they patch, Qt among it, and so would slow every start and swell the bridge.
RUNTIME_HOOKS = ("pyi_rth_pywintypes", "pyi_rth_pythoncom")
QT_PLUGINS = re.compile(
    r"platforms/(lib)?q(xcb|wayland|windows|cocoa|offscreen)|imageformats/(lib)?qsvg|iconengines/|styles/"
    r"|platformthemes/libqxdg|platforminputcontexts/lib(compose|ibus)|wayland-decoration|libxdg-shell"
)
QT_LIBRARIES = re.compile(r"Qt6?(Core|Gui|Widgets|Svg|DBus|XcbQpa|WaylandClient)\b")
# Desktops often lack these, or have another version. Every other library of the system's is left to the system.
SYSTEM_LIBRARIES = re.compile(
    r"lib(python|ssl|crypto|sqlite3|ffi|bz2|lzma|uuid|expat|xcb-(cursor|icccm|image|keysyms|render-util|util)\b)"
)
UNUSED_FILES = re.compile(
    r"PySide6/(Qt/)?translations/|opengl32sw|^(api-ms-win|ucrtbase|icu\w*\.dll)|^playwright/.*(\.d\.ts|\.md|/vite/.*)$"
)

TocEntry = tuple[str, str, str]  # PyInstaller's: name in the bundle, source, kind


def list_runtime_distributions() -> list[metadata.Distribution]:
    """What Doorlatch needs to run on this system, without the tools that only develop it."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    pending, seen = [(text, "") for text in project["dependencies"]], set()
    while pending:
        text, extra_of_parent = pending.pop()
        requirement = Requirement(text)
        if requirement.marker is None or requirement.marker.evaluate({"extra": extra_of_parent}):
            unseen = {(canonicalize_name(requirement.name), extra) for extra in ("", *requirement.extras)} - seen
            seen |= unseen
            pending += [(dependency, extra) for name, extra in unseen for dependency in metadata.requires(name) or ()]
    return [metadata.distribution(name) for name in sorted({name for name, _ in seen})]


def list_excluded_modules() -> list[str]:
    """Libraries try optional imports, which would otherwise draw the development tools in."""
    shipped = {distribution.name for distribution in list_runtime_distributions()} | {"doorlatch"}
    owners = metadata.packages_distributions()
    excluded = {module for module, names in owners.items() if module.isidentifier() and shipped.isdisjoint(names)}
    if undeclared := excluded & set(_iterate_direct_imports()) - set(PACKAGES):
        sys.exit(f"Doorlatch imports {', '.join(sorted(undeclared))}. Add that to pyproject.toml's dependencies.")
    # PyInstaller's own start-up helpers live in modules that start with _pyi.
    return [*UNUSED_MODULES, *sorted(name for name in excluded - set(PACKAGES) if not name.startswith("_pyi"))]


def list_hidden_imports() -> list[str]:
    names = []
    for directory in map(_get_package_directory, (*CODE_PACKAGES, *LAZY_PACKAGES)):
        for file in directory.rglob("*.py"):
            names.append(".".join(file.relative_to(directory.parent).with_suffix("").parts).removesuffix(".__init__"))
    return sorted(name for name in names if not name.startswith(UNUSED_PARTS) and not name.endswith("__main__"))


def list_data_files() -> list[tuple[str, str]]:
    """With the resources' own .py files, since Alembic reads its migrations as files."""
    entries = []
    for directory in map(_get_package_directory, DATA_PACKAGES):
        files = (file for file in directory.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
        included_files = (file for file in files if directory.name in PACKAGES or file.suffix != ".py")
        entries += [(str(file), str(file.parent.relative_to(directory.parent))) for file in included_files]
    for distribution in list_runtime_distributions():  # several libraries look up their own version or plug-ins
        records = (file for file in distribution.files or () if file.name in ("METADATA", "entry_points.txt"))
        entries += [(str(file.locate()), str(file.parent)) for file in records]
    return entries


def filter_entries(entries: list[TocEntry]) -> list[TocEntry]:
    entries = list(map(_prefer_python_library, entries))
    kept = [entry for entry in entries if entry[2] == "SYMLINK" or _is_needed(Path(entry[0]).as_posix(), entry[1])]
    names = {os.path.normpath(name) for name, _, kind in kept if kind != "SYMLINK"}

    def has_target(name: str, target: str) -> bool:
        if ".framework" in name + target:  # these links lead through one another
            return _is_needed(name, "") and _is_needed(target, "")
        return os.path.normpath(os.path.join(os.path.dirname(name), target)) in names

    return [entry for entry in kept if entry[2] != "SYMLINK" or has_target(entry[0], entry[1])]


def is_from_system(source: str) -> bool:
    return bool(re.match(r"(/usr)?/lib(64)?/(?!python)", source))


def _prefer_python_library(entry: TocEntry) -> TocEntry:
    """Where Qt led to the system's copy of a library that Python brings too, that copy may be too old for Python."""
    name, source, kind = entry
    python_copy = Path(sys.base_prefix, "lib").resolve() / name
    return (
        (name, str(python_copy), kind)
        if is_from_system(source) and SYSTEM_LIBRARIES.match(name) and python_copy.exists()
        else entry
    )


def _is_needed(name: str, source: str) -> bool:
    if UNUSED_FILES.search(name):
        return False
    if "PySide6" in name and "/plugins/" in name:
        return bool(QT_PLUGINS.search(name))
    if re.search(r"Qt6[A-Z]|Qt\w+\.framework", name):
        return bool(QT_LIBRARIES.search(name))
    return not is_from_system(source) or bool(SYSTEM_LIBRARIES.match(name))


def _get_package_directory(package: str) -> Path:
    return Path(find_spec(package).origin).parent


def _iterate_direct_imports() -> Iterator[str]:
    for file in (file for package in PACKAGES for file in _get_package_directory(package).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield node.module.partition(".")[0]
