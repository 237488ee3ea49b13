"""One style, in the system's font and its light or dark appearance."""

import tomllib
from string import Template

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QFontDatabase, QPalette
from PySide6.QtWidgets import QApplication

from doorlatch_resources import RESOURCES

ColorRole = QPalette.ColorRole
PALETTE_ROLES = {
    "window": (ColorRole.Window,),
    "surface": (ColorRole.Base, ColorRole.ToolTipBase),
    "control": (ColorRole.Button,),
    "text": (ColorRole.WindowText, ColorRole.Text, ColorRole.ButtonText, ColorRole.ToolTipText),
    "muted": (ColorRole.PlaceholderText,),
    "accent_fill": (ColorRole.Highlight, ColorRole.Accent),
    "on_fill": (ColorRole.HighlightedText,),
}
MIN_FONT_POINTS = 10
_colours: dict[str, str] = {}


def get_colour(name: str) -> QColor:
    return QColor(_colours[name])


def follow_system_theme(application: QApplication) -> None:
    hints = application.styleHints()
    application.setStyle("Fusion")
    hints.colorSchemeChanged.connect(lambda scheme: apply_theme(application, scheme == Qt.ColorScheme.Dark))
    apply_theme(application, hints.colorScheme() == Qt.ColorScheme.Dark)


def apply_theme(application: QApplication, dark: bool) -> None:
    pairs = tomllib.loads((RESOURCES / "styles" / "colours.toml").read_text(encoding="utf-8"))
    _colours.update({name: pair[dark] for name, pair in pairs.items()})
    palette = QPalette(get_colour("control"), get_colour("window"))
    for name, roles in PALETTE_ROLES.items():
        for role in roles:
            palette.setColor(role, get_colour(name))
    for role in PALETTE_ROLES["text"]:
        palette.setColor(QPalette.ColorGroup.Disabled, role, get_colour("faint"))
    application.setPalette(palette)
    font = application.font()
    font.setPointSizeF(points := max(font.pointSizeF(), MIN_FONT_POINTS))
    application.setFont(font)
    sheet = Template((RESOURCES / "styles" / "app.qss").read_text(encoding="utf-8"))
    application.setStyleSheet(
        sheet.substitute(
            _colours,
            title=round(points * 1.7, 1),
            headline=round(points * 1.3, 1),
            small=round(points * 0.9, 1),
            monospace=QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont).family(),
            icons=(RESOURCES / "icons").as_posix(),
        )
    )
