"""The top of the Rig page: the sentence that names the limit, and the key figures."""

from PySide6.QtCore import QRectF, Signal
from PySide6.QtWidgets import QWidget

from rigtune.engine.telemetry.overview.key_figures import KeyFigure, key_figures
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.engine.telemetry.overview.verdict import Verdict
from rigtune.engine.telemetry.readings import is_estimate
from rigtune.widgets.charts.canvas import Canvas, Painted, text_width
from rigtune.widgets.machine.drawing import draw_box, fitting_style, line_at, place_colour
from rigtune.widgets.machine.history import Sparkline
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.layouts import STRETCH, column, row
from rigtune.widgets.theme import TextStyle, theme

_TILE_HEIGHT = 82
_SHORT_TILE_HEIGHT = 54
_MOST_TILES = 5
_STEPS = {"test-prompt": "Run a test prompt", "measure": "Measure it"}


class Headline(Painted):
    """Painted, since labels whose text changes would lay the page out again every second."""

    def __init__(self) -> None:
        super().__init__("Reading the machine…")
        self.verdict = Verdict("", "Reading the machine…", "")
        self._scene: Scene | None = None
        self.setFixedHeight(52)

    def show_verdict(self, scene: Scene, verdict: Verdict) -> None:
        self._scene = scene
        if verdict != self.verdict:
            self.verdict = verdict
            self.setAccessibleName(verdict.sentence)
            self.setAccessibleDescription(verdict.detail)
            self.update()

    def draw(self, canvas: Canvas) -> None:
        verdict = self.verdict
        colour = theme.colours.warning if verdict.is_warning else theme.colours.text
        if self._scene and verdict.place and not verdict.is_warning:
            colour = place_colour(self._scene, verdict.place)
        area = QRectF(self.rect())
        style = fitting_style(verdict.sentence, area.width(), "headline", "title", "heading")
        line = line_at(area, 0, 30)
        canvas.text(line, verdict.subject, colour, style)
        line.setLeft(text_width(f"{verdict.subject} ", style) if verdict.subject else 0)
        canvas.text(line, verdict.predicate, theme.colours.text, style)
        detail_style = fitting_style(verdict.detail, area.width(), "body", "small")
        canvas.text(line_at(area, 32), verdict.detail, theme.colours.soft, detail_style)
        canvas.tip(area, f"{verdict.sentence}\n{verdict.detail}")


class Tile(Painted):
    step_wanted = Signal(str)

    def __init__(self) -> None:
        super().__init__("")
        self.figure = KeyFigure("", "", "", "")
        self.link = button("", lambda: self.step_wanted.emit(self.figure.step), "link")
        self._scene: Scene | None = None
        self._sparkline = Sparkline()
        self.setLayout(column(STRETCH, row(STRETCH, self.link), margin=theme.space.near))
        self.link.hide()

    def show_figure(self, scene: Scene, figure: KeyFigure) -> None:
        self._scene = scene
        self.figure = figure
        self.link.setText(_STEPS.get(figure.step, ""))
        self.link.setVisible(bool(figure.step) and scene.origin == "live")
        self.setAccessibleName(f"{figure.caption}: {figure.value or 'unavailable'} {figure.unit}")
        self.update()

    def draw(self, canvas: Canvas) -> None:
        colours = theme.colours
        figure = self.figure
        draw_box(canvas, QRectF(self.rect()), colours.card, colours.border, theme.space.card_radius)
        if not self._scene:
            return
        is_short = self.height() < _TILE_HEIGHT
        area = QRectF(self.rect()).adjusted(14, 5 if is_short else 10, -14, -5 if is_short else -10)
        canvas.tip(area, figure.source)
        caption = line_at(area, 0)
        mark = self._mark(self._scene)
        if text_width(f"{figure.caption}  {mark}") <= area.width():
            canvas.text(caption, mark, colours.muted, side="right")
        canvas.text(caption, figure.caption, colours.soft)
        style: TextStyle = "title" if is_short else "figure"
        line = area.adjusted(0, 19 if is_short else 24, 0, 0)
        value = figure.value or "\N{EN DASH}"
        canvas.text(line, value, colours.text if figure.value else colours.muted, style)
        line.setLeft(line.left() + text_width(value, style) + 6)
        canvas.text(line.adjusted(0, 4 if is_short else 13, 0, 0), figure.unit, colours.soft)
        left = max(line.left() + text_width(figure.unit) + 12, area.center().x())
        if figure.history and area.right() - left >= 40:
            place = QRectF(left, line.top(), area.right() - left, line.height() - 2)
            self._sparkline.draw(canvas, place, self._scene, figure.history, figure.history_seconds)

    def _mark(self, scene: Scene) -> str:
        if not self.figure.value:
            return "unavailable"
        if is_estimate(self.figure.source):
            return "≈ estimated"
        return {"live": "• measured", "synthetic": "synthetic"}.get(scene.origin, "replayed")


class Tiles(QWidget):
    step_wanted = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.tiles = [Tile() for _ in range(_MOST_TILES)]
        self.setLayout(row(*((tile, 1) for tile in self.tiles), spacing=theme.space.gap))
        for tile in self.tiles:
            tile.step_wanted.connect(self.step_wanted)
        self.tiles[-1].hide()
        self.make_short(False)

    def make_short(self, is_short: bool) -> None:
        self.setFixedHeight(_SHORT_TILE_HEIGHT if is_short else _TILE_HEIGHT)

    def show_scene(self, scene: Scene) -> None:
        figures = key_figures(scene)
        for index, tile in enumerate(self.tiles):
            tile.setVisible(index < len(figures))
            if index < len(figures):
                tile.show_figure(scene, figures[index])
