"""Installation paths, autostart and the fallback uninstaller."""
