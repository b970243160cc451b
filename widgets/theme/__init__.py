"""The one object that the style sheet, painted widgets and charts take their looks from.

A painted widget reads `theme.colours` in `paintEvent`, and so follows a switch by itself. Whatever keeps a colour
connects to `theme.changed`.
"""

from dataclasses import asdict
from functools import cache
from string import Template

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QColor, QFont, QFontDatabase, QIcon, QPalette
from PySide6.QtWidgets import QApplication, QWidget

from rigtune.engine.base.files import RESOURCES
from rigtune.widgets.theme.colours import DARK, LIGHT, Colours, Tone, faded, mixed
from rigtune.widgets.theme.sizes import TYPES, Spacing, TextStyle

__all__ = ["TextStyle", "Tone", "faded", "mixed", "theme"]

_BADGE_TONES = ("soft", "accent", "warning", "danger")
_WASH_SHARE = 0.14  # of a tone, in the background of its badge


class Theme(QObject):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.colours = DARK
        self.space = Spacing()
        self._sheet = ""
        self._icons: dict[tuple[str, Tone], QIcon] = {}
        self._icon_colours: dict[Tone, QColor] = {}

    @property
    def is_dark(self) -> bool:
        return self.colours is DARK

    def apply(self, dark: bool) -> None:
        """It may be called again at any time. Widgets that were dressed must then be dressed again."""
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        if self._sheet and dark == self.is_dark:
            return
        self.colours = DARK if dark else LIGHT
        for tone, colour in self._icon_colours.items():
            colour.setRgba(self.colour(tone).rgba())  # in place, since icons read it each time they are painted
        if not self._sheet:
            application.setStyle("Fusion")
            application.setFont(self.font())
        application.setPalette(_palette(self.colours))
        self._sheet = self._style_sheet()
        self.changed.emit()

    def dress(self, widget: QWidget) -> None:
        """Style a widget and all within it. One sheet for the application would restyle unseen pages at a switch."""
        if widget.styleSheet() != self._sheet:
            widget.setStyleSheet("")  # replacing one sheet with another takes three times as long
            widget.setStyleSheet(self._sheet)

    def colour(self, tone: Tone) -> QColor:
        return QColor(getattr(self.colours, tone))

    def font(self, style: TextStyle = "body", tabular: bool = False) -> QFont:
        form = TYPES[style]
        font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont) if style == "code" else QFont(_family())
        font.setPixelSize(form.pixels)
        font.setWeight(QFont.Weight.DemiBold if form.bold else QFont.Weight.Normal)
        font.setHintingPreference(QFont.HintingPreference.PreferVerticalHinting)  # widths then scale evenly
        if tabular or form.tabular:
            font.setFeature(QFont.Tag("tnum"), 1)
        return font

    def icon(self, name: str, tone: Tone = "soft") -> QIcon:
        """One of the Phosphor set, such as "cpu" or "play-fill"."""
        import qtawesome  # which needs the application to exist

        if (name, tone) not in self._icons:
            usual = self._icon_colours.setdefault(tone, self.colour(tone))
            disabled = self._icon_colours.setdefault("muted", self.colour("muted"))
            self._icons[name, tone] = qtawesome.icon(f"ph.{name}", color=usual, color_disabled=disabled)
        return self._icons[name, tone]

    def _style_sheet(self) -> str:
        colours = self.colours
        values = asdict(colours) | asdict(self.space)
        for tone in _BADGE_TONES:
            values[f"{tone}_wash"] = mixed(colours.card, getattr(colours, tone), _WASH_SHARE).name()
        values["accent_tint"] = mixed(colours.card, colours.accent, _WASH_SHARE / 2).name()
        values["accent_edge"] = mixed(colours.card, colours.accent, 0.5).name()
        values["accent_hover"] = mixed(colours.accent, colours.text, 0.2).name()
        values["resources"] = RESOURCES
        values["scheme"] = "dark" if self.is_dark else "light"
        return Template((RESOURCES / "style.qss").read_text(encoding="utf-8")).substitute(values)


@cache
def _family() -> str:
    for path in sorted((RESOURCES / "fonts").glob("*.otf")):
        QFontDatabase.addApplicationFont(str(path))
    return "Inter"


def _palette(colours: Colours) -> QPalette:
    role = QPalette.ColorRole
    inks = (role.Text, role.WindowText, role.ButtonText, role.ToolTipText, role.HighlightedText)
    palette = QPalette(QColor(colours.raised), QColor(colours.window))
    for ink in inks:
        palette.setColor(ink, QColor(colours.text))
        palette.setColor(QPalette.ColorGroup.Disabled, ink, QColor(colours.muted))
    palette.setColor(role.Base, QColor(colours.card))
    palette.setColor(role.AlternateBase, QColor(colours.raised))
    palette.setColor(role.ToolTipBase, QColor(colours.raised))
    palette.setColor(role.PlaceholderText, QColor(colours.muted))
    palette.setColor(role.Mid, QColor(colours.outline))
    palette.setColor(role.Highlight, mixed(colours.card, colours.accent, 0.3))
    palette.setColor(role.Link, QColor(colours.accent))
    return palette


theme = Theme()
