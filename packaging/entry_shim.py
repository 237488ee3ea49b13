"""The frozen `doorlatch-shim`."""

import sys

# Loaded now, since by the time it is needed an upgrade may have replaced the file that holds it.
import doorlatch_bridge.system.daemon_launcher
from doorlatch_bridge.shim.main import main

if sys.platform == "win32":
    import doorlatch_bridge.system.windows_login  # noqa: F401
else:
    import fcntl  # noqa: F401
    import termios  # noqa: F401

sys.exit(main())
