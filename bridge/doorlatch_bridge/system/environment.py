"""Environments for the programs that Doorlatch starts. Standard library only."""

import os
import sys

BASIC_VARIABLES = frozenset(
    """PATH HOME USER LOGNAME SHELL TMPDIR TZ LANG LANGUAGE HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY
    SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE
    APPDATA LOCALAPPDATA USERPROFILE USERNAME HOMEDRIVE HOMEPATH SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT
    TEMP TMP PROGRAMDATA PROGRAMFILES PROGRAMFILES(X86) PROGRAMW6432 PROCESSOR_ARCHITECTURE""".split()
)
# These change at each login. A value that matches its pattern names a local endpoint.
SESSION_VARIABLES = {
    "DISPLAY": r"(localhost|127\.0\.0\.1|unix|/[^:]*(:\d+)?)?:\d+(\.\d+)?",
    "WAYLAND_DISPLAY": r"[\w./-]+",
    "XAUTHORITY": r"/.*",
    "SSH_AUTH_SOCK": r"/.*|\\\\\.\\pipe\\[\w.-]+",
    "DBUS_SESSION_BUS_ADDRESS": r"unix:[^;]*",
}
_BUNDLE_ONLY = ("_PYI_", "LD_LIBRARY_PATH", "QT_PLUGIN_PATH", "QML2_IMPORT_PATH")


def get_process_environment() -> dict[str, str]:
    """This process's environment, less the library paths that a frozen build adds for itself."""
    if not getattr(sys, "frozen", False):
        return dict(os.environ)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_BUNDLE_ONLY)}
    if original := os.environ.get("LD_LIBRARY_PATH_ORIG"):
        environment["LD_LIBRARY_PATH"] = original
    if "PATH" in environment:  # on Windows, Qt prepends its directory
        libraries = os.path.join(os.path.dirname(sys.executable), "_internal")
        environment["PATH"] = os.pathsep.join(
            directory for directory in os.get_exec_path() if not directory.startswith(libraries)
        )
    return environment


def get_basic_environment() -> dict[str, str]:
    return {
        name: value for name, value in os.environ.items() if name.upper() in BASIC_VARIABLES or name.startswith("LC_")
    }
