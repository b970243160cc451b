"""The library: a heading for each model, and a row for each of its quants, with their titles and legend."""

from dataclasses import dataclass

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QResizeEvent

from rigtune.engine.library.entries import SOURCE_TITLES, Entry
from rigtune.engine.tuning.prediction.findings import Memory
from rigtune.widgets.charts.canvas import Canvas, Painted, text_width
from rigtune.widgets.library import wording
from rigtune.widgets.library.fit_bars import Pool, draw_fit, draw_titles, pools_of
from rigtune.widgets.library.rows import Heading, Row, RowList, draw_button_face, draw_icon
from rigtune.widgets.theme import Tone, mixed, theme

_MARGIN = 15
_INDENT = 12
_GAP = 12
_ROW_HEIGHT = 32
_HEADING_HEIGHT = 42
_BAR_HEIGHT = 16
_BUTTON_HEIGHT = 24
_BUTTON_WIDTH = 62
_FIGURE_WIDTH = 50
_MOST_BAR_TPS = 120  # or one small model would flatten the bars of all the others
_ROOMY_WIDTH = 800  # with less, a row leaves out where its file is, and its speed's bar


@dataclass(frozen=True)
class _Span:
    left: float
    width: float

    @property
    def right(self) -> float:
        return self.left + self.width

    def of(self, row: QRectF) -> QRectF:
        return QRectF(self.left, row.top(), self.width, row.height())


class _Columns:
    def __init__(self, width: float, quant_width: float, memory: Memory | None) -> None:
        is_roomy = width >= _ROOMY_WIDTH
        spare = max(0.0, width - 1000)
        self.quant = _Span(_MARGIN + _INDENT, quant_width)
        self.where = _Span(self.quant.right + _GAP, 104 + spare * 0.25 if is_roomy else 0)
        self.size = _Span(self.where.right, 58)
        self.action = _Span(width - _MARGIN - 76, 76)
        speed_width = 146 + spare * 0.15 if is_roomy else 98
        self.speed = _Span(self.action.left - speed_width, speed_width)
        self.speed_bar = _Span(
            self.speed.left + _FIGURE_WIDTH + 10, speed_width - _FIGURE_WIDTH - 16 if is_roomy else 0
        )
        bars_left = self.size.right + (22 if is_roomy else _GAP)
        self.pools: list[Pool] = pools_of(memory, bars_left, self.speed.left - _GAP - bars_left) if memory else []


class ModelList(RowList):
    def __init__(self) -> None:
        super().__init__("Models")
        self.memory: Memory | None = None  # of any entry, for the machine's capacities
        self.titles = _Titles(self)
        self.legend = _Legend(self)
        self._download_shares: dict[str, float] = {}
        self._full_bar_tps = 1.0
        self._quant_width = 0.0

    @property
    def columns(self) -> _Columns:
        return _Columns(self.viewport().width(), self._quant_width, self.memory)

    def show_groups(self, groups: list[list[Entry]]) -> None:
        entries = [entry for group in groups for entry in group]
        self.memory = next((entry.prediction.memory for entry in entries if entry.prediction), None)
        fastest_tps = max((entry.decode_tps or 0 for entry in entries if entry.fits), default=0)
        self._full_bar_tps = min(_MOST_BAR_TPS, fastest_tps) or 1.0
        longest = max((entry.quant for entry in entries if not entry.error), key=len, default="")
        self._quant_width = min(90, max(52, text_width(longest, "code")))
        rows: list[Row] = []
        for group in groups:
            rows += [_heading_of(group, is_first=not rows), *group]
        self.show_rows(rows)
        self.titles.update()
        self.legend.update()

    def show_downloads(self, shares: dict[str, float]) -> None:
        self._download_shares = shares
        self.viewport().update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self.titles.update()

    def height_of(self, row: Row) -> int:
        if isinstance(row, Heading):
            return _HEADING_HEIGHT - 6 if row.is_first else _HEADING_HEIGHT
        return _ROW_HEIGHT

    def button_area(self, area: QRectF, entry: Entry) -> QRectF | None:
        if entry.error or entry.tuned or entry.source == "hub" or not entry.prediction:
            return None
        action = self.columns.action
        width = action.width if wording.is_short(entry) else _BUTTON_WIDTH
        return QRectF(action.right - width, area.center().y() - _BUTTON_HEIGHT / 2, width, _BUTTON_HEIGHT)

    def draw_row(self, canvas: Canvas, area: QRectF, row: Row, is_selected: bool) -> None:
        if isinstance(row, Heading):
            _draw_heading(canvas, area, row)
            return
        colours = theme.colours
        columns = self.columns
        if row.error:
            draw_icon(canvas, columns.quant.left, area.center().y(), "warning", "warning")
            text = area.adjusted(columns.quant.left + 22, 0, -_MARGIN, 0)
            canvas.text(text, _without_folder(row), colours.soft)
            return
        canvas.text(columns.quant.of(area), row.quant, colours.muted if wording.is_short(row) else colours.text, "code")
        if columns.where.width:
            canvas.text(columns.where.of(area), _where(row, columns.where.width), colours.muted)
        canvas.text(columns.size.of(area), wording.short_size(row.tensor_bytes or 0), colours.soft, side="right")
        if row.prediction:
            track = colours.window if is_selected else colours.track
            top = area.center().y() - _BAR_HEIGHT / 2
            draw_fit(canvas, columns.pools, row.prediction.memory, top, _BAR_HEIGHT, track)
        self._draw_speed(canvas, area, row, columns)
        self._draw_action(canvas, area, row, columns.action.right)

    def _draw_speed(self, canvas: Canvas, area: QRectF, entry: Entry, columns: _Columns) -> None:
        colours = theme.colours
        middle = area.center().y()
        figure = QRectF(columns.speed.left, area.top(), _FIGURE_WIDTH, area.height())
        if wording.is_short(entry):
            draw_icon(canvas, columns.speed.left, middle, "warning", "warning")
            text = columns.speed.of(area).adjusted(18, 0, 0, 0)
            canvas.text(text, wording.shortfall(entry), colours.warning, "small_strong")
        elif not entry.decode_tps:
            draw_icon(canvas, figure.right() - 14, middle, "lock-simple", "muted")
        else:
            colour = colours.text if entry.measured else colours.soft
            canvas.text(figure, wording.speed(entry), colour, "heading" if entry.measured else "body", "right")
            if columns.speed_bar.width:
                width = max(3, columns.speed_bar.width * min(1, entry.decode_tps / self._full_bar_tps))
                bar = QRectF(columns.speed_bar.left, middle - 4, width, 8)
                canvas.bar(bar, colours.strong_bar if entry.measured else colours.muted, hatched=not entry.measured)

    def _draw_action(self, canvas: Canvas, area: QRectF, entry: Entry, right: float) -> None:
        button = self.button_area(area, entry)
        if entry.source == "hub":
            share = self._download_shares.get(entry.path, 0)
            _draw_badge(canvas, right, area.center().y(), f"{share:.0%}", "download-simple", "soft")
        elif entry.tuned:
            _draw_badge(canvas, right, area.center().y(), "Tuned", "check", "accent")
        elif button and wording.is_short(entry):
            canvas.text(button, "Try anyway", theme.colours.soft, "small_strong", "right")
        elif button:
            draw_button_face(canvas, button)
            canvas.text(button, "Tune", theme.colours.text, "small_strong", "centre")


def _heading_of(group: list[Entry], is_first: bool) -> Heading:
    first = group[0]
    if first.error:
        return Heading("Cannot be read", "The scan went on without these", is_first)
    notes = [first.shape.describe() if first.shape else ""]
    if first.synthetic:
        notes.append("synthetic")
    if llama_only := [entry.quant for entry in group if entry.unsupported_reason]:
        notes.append(f"only llama.cpp runs {'it' if len(llama_only) == len(group) else ', '.join(llama_only)}")
    return Heading(first.model, " · ".join(filter(None, notes)), is_first)


def _without_folder(entry: Entry) -> str:
    """A long path would leave no room for the cause. The tooltip has all of it."""
    return (entry.error or "").replace(entry.path.rpartition("/")[0] + "/", "", 1)


def _where(entry: Entry, width: float) -> str:
    if entry.source == "folder":
        return entry.where if text_width(entry.where) <= width else f"…/{entry.where.rpartition('/')[2]}"
    return SOURCE_TITLES["huggingface" if entry.source == "hub" else entry.source]


def _draw_heading(canvas: Canvas, area: QRectF, heading: Heading) -> None:
    colours = theme.colours
    if not heading.is_first:
        canvas.line(QPointF(0, area.top() + 6.5), QPointF(area.right(), area.top() + 6.5), colours.border)
    line = QRectF(_MARGIN, area.bottom() - 26, area.width() - 2 * _MARGIN, 24)
    title_width = min(text_width(heading.title, "heading"), line.width() * 0.65)
    canvas.text(QRectF(line.left(), line.top(), title_width, line.height()), heading.title, colours.text, "heading")
    canvas.text(line.adjusted(title_width + 10, 1, 0, 0), heading.note, colours.muted)


def _draw_badge(canvas: Canvas, right: float, middle: float, text: str, icon: str, tone: Tone) -> None:
    colour = theme.colour(tone).name()
    width = text_width(text, "small_strong") + 31
    area = QRectF(right - width, middle - 10, width, 20)
    canvas.bar(area, mixed(theme.colours.card, colour, 0.14), radius=5)
    draw_icon(canvas, area.left() + 6, middle, icon, tone, 13)
    canvas.text(area.adjusted(23, 0, 0, 0), text, colour, "small_strong")


class _Titles(Painted):
    def __init__(self, models: ModelList) -> None:
        super().__init__("The titles of the columns")
        self._models = models
        self.setFixedHeight(30)

    def draw(self, canvas: Canvas) -> None:
        muted = theme.colours.muted
        columns = self._models.columns
        area = QRectF(self.rect())
        name = QRectF(_MARGIN, 0, columns.size.left - _MARGIN, area.height())
        canvas.text(name, "Model and quant" if columns.where.width else "Model", muted)
        canvas.text(columns.size.of(area), "Size", muted, side="right")
        if self._models.memory:
            draw_titles(canvas, columns.pools, self._models.memory, 0, area.height())
        canvas.text(area.adjusted(columns.speed.left, 0, 0, 0), "Decode, tokens/s", muted)
        canvas.line(QPointF(0, area.bottom() - 0.5), QPointF(area.right(), area.bottom() - 0.5), theme.colours.border)


class _Legend(Painted):
    def __init__(self, models: ModelList) -> None:
        super().__init__("Legend")
        self._models = models
        self.setFixedHeight(36)

    def draw(self, canvas: Canvas) -> None:
        colours = theme.colours
        area = QRectF(self.rect()).adjusted(_MARGIN, 0, -_MARGIN, 0)
        canvas.line(QPointF(0, 0.5), QPointF(self.width(), 0.5), colours.border)
        memory = self._models.memory
        fills = [("KV cache", colours.neutral_bar), ("Weights in RAM", colours.node(0))]
        if memory and memory.gpus.capacity_bytes:
            fills = [("Dense layers", colours.strong_bar), ("Expert cache", colours.accent), *fills]
        fills.append(("Does not fit", colours.warning))
        canvas.legend(area, fills)
        predicted = "≈ Predicted once tuned"
        left = area.right() - text_width(predicted) - 13
        measured_left = left - text_width("Measured") - 27
        if measured_left > area.left() + sum(27 + text_width(name) for name, _ in fills):
            canvas.legend(QRectF(measured_left, 0, 200, area.height()), [("Measured", colours.strong_bar)])
            canvas.bar(QRectF(left, area.center().y() - 4, 8, 8), colours.muted, hatched=True, radius=2)
            canvas.text(QRectF(left + 13, 0, 200, area.height()), predicted, colours.soft)
