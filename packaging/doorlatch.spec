"""One directory for every system: the app, the command line and the shim, beside the libraries that they share."""

import os
import shutil
import sys

sys.path.insert(0, SPECPATH)

import contents
from icons import write_icon
from layout import PACKAGING, VERSION, get_bundle_directory, get_build_directory
from notices import write_notices

from doorlatch_core.install.autostart import AGENT_LABEL

WINDOWS, MACOS = sys.platform == "win32", sys.platform == "darwin"
excluded = contents.list_excluded_modules()
app = Analysis(
    [str(PACKAGING / "entry.py")],
    hiddenimports=contents.list_hidden_imports(),
    datas=contents.list_data_files(),
    excludes=excluded,
)
shim = Analysis([str(PACKAGING / "entry_shim.py")], excludes=excluded)
options = {"exclude_binaries": True, "upx": False}

if WINDOWS:
    from PyInstaller.utils.win32 import versioninfo as info

    numbers = (*map(int, VERSION.split(".")[:3]), 0)
    names = {"FileDescription": "Doorlatch", "ProductName": "Doorlatch", "FileVersion": VERSION}
    table = info.StringTable("040904B0", [info.StringStruct(*pair) for pair in names.items()])
    parts = [info.StringFileInfo([table]), info.VarFileInfo([info.VarStruct("Translation", [1033, 1200])])]
    options["version"] = info.VSVersionInfo(info.FixedFileInfo(filevers=numbers, prodvers=numbers), parts)
    options["icon"] = str(write_icon(get_build_directory() / "doorlatch.ico", 256))
elif MACOS:
    options["codesign_identity"] = os.environ.get("MACOS_SIGNING_IDENTITY") or None
    options["entitlements_file"] = str(PACKAGING / "macos" / "entitlements.plist")


def build_executable(analysis, archive, name, console):
    scripts = [
        entry for entry in analysis.scripts if not entry[0].startswith("pyi_rth") or entry[0] in contents.RUNTIME_HOOKS
    ]
    return EXE(archive, scripts, [("X utf8", None, "OPTION")], name=name, console=console, **options)


code = PYZ(app.pure)
# Only Windows tells windowed programs from console ones. On macOS, the Keychain trusts one executable, not a pair.
programs = [
    build_executable(app, code, "doorlatch", console=not MACOS),
    *([build_executable(app, code, "doorlatchw", console=False)] if WINDOWS else []),
    build_executable(shim, PYZ(shim.pure), "doorlatch-shim", console=not WINDOWS),
]
files = contents.filter_entries([*app.binaries, *app.datas, *shim.binaries, *shim.datas])
notices = write_notices(get_build_directory(), files)
collected_files = COLLECT(*programs, files, [(notices.name, str(notices), "DATA")] if MACOS else [], name="doorlatch", upx=False)

if MACOS:
    # Servers are Doorlatch's children, so macOS asks in its name. Without these and the entitlements it just refuses.
    permission_names = """AppleEvents Contacts Calendars CalendarsFullAccess Reminders RemindersFullAccess LocalNetwork
        DesktopFolder DocumentsFolder DownloadsFolder""".split()
    reason = "One of your AI apps' servers, which Doorlatch starts for you, is asking for this."
    BUNDLE(
        collected_files,
        name="Doorlatch.app",
        icon=str(write_icon(get_build_directory() / "doorlatch.icns", 1024)),
        bundle_identifier=AGENT_LABEL,
        version=VERSION,
        info_plist={
            "CFBundleExecutable": "doorlatch",
            "CFBundleVersion": VERSION,
            "LSUIElement": True,  # in the menu bar, not in the Dock
            "LSBackgroundOnly": False,  # PyInstaller would set it for the shim's sake, and no window could appear
            "NSHighResolutionCapable": True,
            **{f"NS{name}UsageDescription": reason for name in permission_names},
        },
    )
else:
    shutil.copy(notices, get_bundle_directory())
