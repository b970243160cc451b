"""A list of checks with their outcomes: the doctor's, or those of the self-test."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from rigtune.engine.telemetry.actions import for_window
from rigtune.engine.telemetry.doctor.verdicts import Diagnosis
from rigtune.widgets.machine.findings import scrolling
from rigtune.widgets.parts.badges import Icon
from rigtune.widgets.parts.layouts import STRETCH, clear, column, row
from rigtune.widgets.parts.text import paragraph
from rigtune.widgets.theme import Tone, theme

Status = Literal["failed", "unavailable", "passed"]
_ICONS: dict[Status, tuple[str, Tone]] = {
    "failed": ("warning", "warning"),
    "unavailable": ("lock-simple", "muted"),
    "passed": ("check-circle", "accent"),
}


class Outcome(NamedTuple):
    status: Status
    title: str
    text: str


def outcomes_of(diagnosis: Diagnosis) -> Iterable[Outcome]:
    for finding in diagnosis.findings:
        text = f"{finding.evidence} Remedy: {for_window(finding.remedy, finding.action)}"
        yield Outcome("failed", f"{finding.title} ({finding.severity})", text)
    for skipped in diagnosis.unchecked:
        yield Outcome("unavailable", f"{skipped.title}, not checked", skipped.reason_for_window)
    for passed in diagnosis.passed:
        yield Outcome("passed", passed.title, passed.evidence)


class CheckList(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.outcomes: list[Outcome] = []
        self.summary = paragraph(style="heading", tone="text")
        self.note = paragraph(style="small", tone="muted")
        self._rows = column(spacing=theme.space.gap)
        content = QWidget()
        content.setLayout(column(self._rows, STRETCH))
        self.setLayout(column(self.summary, (scrolling(content), 1), self.note, spacing=theme.space.gap))

    def show_outcomes(self, summary: str, outcomes: Iterable[Outcome], note: str = "") -> None:
        """Failures come first."""
        self.summary.setText(summary)
        self.note.setText(note)
        self.note.setVisible(bool(note))
        in_order = sorted(outcomes, key=lambda outcome: list(_ICONS).index(outcome.status))
        if in_order == self.outcomes:
            return
        self.outcomes = in_order
        clear(self._rows)
        for status, title, text in in_order:
            icon = Icon(*_ICONS[status])
            icon.setAccessibleName(status)
            line = row(icon, (column(paragraph(title, "strong", "text"), paragraph(text, "small"), spacing=2), 1))
            line.setAlignment(icon, Qt.AlignmentFlag.AlignTop)
            self._rows.addLayout(line)
