"""Light and dark palettes, for desktops that do not hand Qt one."""

from PySide6.QtGui import QColor, QPalette

from rigtune.widgets.colours import DECODE

_ROLES = QPalette.ColorRole
_COLOURS = {  # light, dark
    (_ROLES.Window, _ROLES.Button): ("#efefef", "#2b2d31"),
    (_ROLES.Base, _ROLES.ToolTipBase): ("#ffffff", "#1e1f22"),
    (_ROLES.AlternateBase,): ("#f7f7f7", "#25272b"),
    (_ROLES.Text, _ROLES.WindowText, _ROLES.ButtonText, _ROLES.ToolTipText): ("#17181a", "#e6e7e9"),
    (_ROLES.PlaceholderText,): ("#62666d", "#a0a4ab"),
    (_ROLES.Mid,): ("#b8b8b8", "#4a4d54"),
    (_ROLES.Highlight,): (DECODE, DECODE),
    (_ROLES.HighlightedText,): ("#ffffff", "#ffffff"),
}


def palette_of(dark: bool) -> QPalette:
    palette = QPalette(QColor(_COLOURS[_ROLES.Window, _ROLES.Button][dark]))
    for roles, colours in _COLOURS.items():
        for role in roles:
            palette.setColor(role, QColor(colours[dark]))
    for role in (_ROLES.Text, _ROLES.WindowText, _ROLES.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, role, QColor("#85888e"))
    return palette
