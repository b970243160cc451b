"""The numbered findings beside the map, each with a picture of its evidence and one action."""

from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QScrollArea, QWidget

from rigtune.engine.base.units import counted
from rigtune.engine.telemetry.doctor.verdicts import Diagnosis
from rigtune.engine.telemetry.overview.advice import Advice, Step
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.engine.telemetry.overview.subjects import subject
from rigtune.widgets.charts.canvas import Canvas, Painted
from rigtune.widgets.machine.drawing import (
    BADGE_SIZE,
    draw_inside,
    draw_number,
    draw_segments,
    gib,
    line_at,
    place_colour,
)
from rigtune.widgets.machine.history import Sparkline
from rigtune.widgets.parts.badges import Icon
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.parts.layouts import STRETCH, Rule, clear, column, holder, row
from rigtune.widgets.parts.text import ElidedLabel, label, paragraph, plain_tooltip
from rigtune.widgets.theme import theme

STEP_NAMES: dict[Step, str] = {
    "unlock": "Unlock",
    "measure": "Measure this machine",
    "soak": "Run a heat soak",
    "check-again": "Check again",
    "tune-placement": "Tune placement",
    "tune-cache": "Tune the GPUs",
    "copy": "Copy the remedy",
}
_FEW_FINDINGS = 1  # which leave room to list the other checks
_SELF_TEST_TIP = "Tests the engine, the GPUs, the counters and the sensors here, in under five minutes"
_HEAT_SECONDS = 1200


class _Number(Painted):
    def __init__(self) -> None:
        super().__init__("")
        self.number = 0
        self.advice: Advice | None = None
        self.setFixedSize(BADGE_SIZE + 4, BADGE_SIZE + 4)

    def draw(self, canvas: Canvas) -> None:
        if self.advice:
            draw_number(canvas, QRectF(self.rect()).center(), self.number, self.advice.severity)


class _Evidence(Painted):
    def __init__(self) -> None:
        super().__init__("")
        self._shown: tuple[Scene, Advice] | None = None
        self._sparkline = Sparkline()

    def show_advice(self, scene: Scene, advice: Advice) -> None:
        self._shown = (scene, advice)
        self.setVisible(bool(advice.picture))
        self.setFixedHeight(38 if advice.picture == "heat" else 22)
        self.update()

    def draw(self, canvas: Canvas) -> None:
        if not self._shown:
            return
        scene, advice = self._shown
        area = QRectF(self.rect())
        if advice.picture == "heat":
            self._draw_heat(canvas, area, scene, advice.place)
        elif advice.picture == "weights":
            self._draw_weights(canvas, area, scene)
        else:
            self._draw_vram(canvas, area, scene)

    def _draw_heat(self, canvas: Canvas, area: QRectF, scene: Scene, place: str) -> None:
        history = subject(scene, "", "°C", "dimms", keep=lambda series: f"dimm {series.name}" == place)
        self._sparkline.draw(canvas, area.adjusted(0, 0, -44, 0), scene, history, _HEAT_SECONDS)
        for level in history.levels:
            canvas.text(line_at(area, 0), f"{level.value:.0f} °C", theme.colours.warning, "small_strong", "right")

    def _draw_weights(self, canvas: Canvas, area: QRectF, scene: Scene) -> None:
        shares = {node: scene.model_share([node]) or 0 for node in scene.model_bytes}
        bar = area.adjusted(0, 1, 0, -1)
        places = draw_segments(
            canvas, bar, [(share, place_colour(scene, f"node {node}")) for node, share in shares.items()]
        )
        for (node, share), place in zip(shares.items(), places, strict=False):
            draw_inside(canvas, place, theme.colours.on_accent, f"Node {node}  {share:.0%}", f"{share:.0%}")

    def _draw_vram(self, canvas: Canvas, area: QRectF, scene: Scene) -> None:
        idle_bytes = sum(card.idle_bytes or 0 for card in scene.cards)
        used_bytes = sum(card.reading.memory_used_bytes or 0 for card in scene.cards if card.reading)
        share = used_bytes / max(1, used_bytes + idle_bytes)
        used, idle = draw_segments(canvas, area.adjusted(0, 1, 0, -1), [(share, theme.colours.accent)])
        draw_inside(canvas, used, theme.colours.on_accent, f"{gib(used_bytes)} GiB in use", gib(used_bytes))
        draw_inside(canvas, idle, theme.colours.soft, f"{gib(idle_bytes)} idle")


class FindingRow(QWidget):
    acted = Signal(object)  # the advice
    pointed = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.title = paragraph(style="strong", tone="text")
        self.text = paragraph(style="small")
        self.link = button("", lambda: self.acted.emit(self._number.advice), "link")
        self._number = _Number()
        self._evidence = _Evidence()
        self.title.setTextInteractionFlags(Qt.TextInteractionFlag.NoTextInteraction)
        self.title.setCursor(Qt.CursorShape.PointingHandCursor)
        self.title.setToolTip("Select its part on the map")
        texts = column(row(self._number, (self.title, 1), spacing=6), self.text, self._evidence, spacing=6)
        texts.setContentsMargins(theme.space.padding, 10, theme.space.padding, 0)
        action = row(self.link, STRETCH)
        action.setContentsMargins(theme.space.padding - 5, 4, 0, 8)  # in line with the text, for all its padding
        self.setLayout(column(Rule(), texts, action, spacing=0))

    def show_advice(self, scene: Scene, advice: Advice, number: int) -> None:
        self._evidence.show_advice(scene, advice)
        if (advice, number) == (self._number.advice, self._number.number):
            return
        self._number.advice = advice
        self._number.number = number
        self._number.setAccessibleName(f"Finding {number}, {advice.severity}")
        self._number.update()
        self.title.setText(advice.title)
        between = "\nRemedy: " if advice.step == "copy" else " "
        self.text.setText(f"{advice.evidence}{between}{advice.remedy}".strip())
        self.link.setText(f"{STEP_NAMES[advice.step]}  →")

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.pointed.emit(self._number.advice)


class Findings(Card):
    acted = Signal(object)  # the advice
    pointed = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Findings")
        self.rows: list[FindingRow] = []
        self.checks_button = button("", None, "link", tip="Every check, with its evidence")
        self.self_test_button = button("Run the self-test", None, "flat", icon="first-aid-kit", tip=_SELF_TEST_TIP)
        self._diagnosis: Diagnosis | None = None
        self._rows = column(spacing=0)
        self._others = column(margin=theme.space.padding)
        content = QWidget()
        self._brief = paragraph(style="small", tone="muted")  # of the other checks, where findings need the room
        self._brief.setContentsMargins(*[theme.space.padding] * 4)
        self._listing = holder(self._others)
        content.setLayout(column(self._rows, Rule(), self._listing, self._brief, STRETCH, spacing=0))
        header = row(label("Findings", "heading"), STRETCH, self.checks_button)
        header.setContentsMargins(theme.space.padding, 10, theme.space.near, 10)
        self.body.setContentsMargins(0, 0, 0, theme.space.tight)
        self.body.setSpacing(0)
        self.body.addLayout(header)
        self.body.addWidget(scrolling(content), 1)
        footer = row(self.self_test_button, STRETCH)
        footer.setContentsMargins(theme.space.padding - 5, theme.space.tight, 0, theme.space.tight)
        self._footer = holder(column(Rule(), footer, spacing=2))
        self.body.addWidget(self._footer)
        self._others.addWidget(paragraph("Checking the machine…", "small", "muted"))
        self.checks_button.hide()
        self._brief.hide()

    def show_advice(self, scene: Scene, found: list[Advice]) -> None:
        while len(self.rows) < len(found):
            self.rows.append(FindingRow())
            self.rows[-1].acted.connect(self.acted)
            self.rows[-1].pointed.connect(self.pointed)
            self._rows.addWidget(self.rows[-1])
        for index, each in enumerate(self.rows):
            each.setVisible(index < len(found))
            if index < len(found):
                each.show_advice(scene, found[index], index + 1)
        self._footer.setVisible(scene.origin == "live")
        self._listing.setVisible(len(found) <= _FEW_FINDINGS)
        self._brief.setVisible(len(found) > _FEW_FINDINGS)
        if scene.diagnosis and scene.diagnosis is not self._diagnosis:
            self._diagnosis = scene.diagnosis
            self._list_other_checks(scene.diagnosis)

    def _list_other_checks(self, diagnosis: Diagnosis) -> None:
        """A line for each subject, so that a machine with no finding is not taken for one that was wholly checked."""
        count = len(diagnosis.findings) + len(diagnosis.passed) + len(diagnosis.unchecked)
        self.checks_button.setText(f"All {counted(count, 'check')}")
        self.checks_button.show()
        clear(self._others)
        if not diagnosis.findings:
            self._others.addWidget(paragraph(diagnosis.describe(), "small"))
        passed = {check.title: check.evidence for check in diagnosis.passed if check.id != "hot-dimms"}
        unchecked = {check.title: check.reason_for_window for check in diagnosis.unchecked}
        briefs = [f"In order: {', '.join(passed)}."] if passed else []
        briefs += [f"Not checked: {', '.join(unchecked)}."] if unchecked else []
        self._brief.setText("\n".join(briefs))
        for heading, checks, icon in (("In order", passed, "check-circle"), ("Not checked", unchecked, "lock-simple")):
            if checks:
                self._others.addSpacing(theme.space.tight)
                self._others.addWidget(label(heading, "small_strong", "muted"))
            for title, evidence in checks.items():
                name = ElidedLabel(title, "small", "soft")
                name.setToolTip(plain_tooltip(evidence))
                self._others.addLayout(row(Icon(icon, "accent" if checks is passed else "muted"), (name, 1)))


def scrolling(content: QWidget) -> QScrollArea:
    area = QScrollArea(widgetResizable=True)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    area.setWidget(content)
    content.setAutoFillBackground(False)
    return area
