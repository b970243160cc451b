"""The doctor's findings, worst first, then what could not be checked. What was in order is folded below."""

from PySide6.QtWidgets import QCheckBox, QFrame, QVBoxLayout, QWidget

from rigtune.engine.base.units import counted
from rigtune.engine.telemetry.actions import for_window
from rigtune.engine.telemetry.doctor.verdicts import Diagnosis
from rigtune.widgets.text import label


class Findings(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.cards: list[QFrame] = []
        self.summary, self.unchecked = label(), label(role="quiet")
        self.more, self.rest = QCheckBox(), label(role="quiet")
        self.more.toggled.connect(self.rest.setVisible)
        self._column = QVBoxLayout(self)
        self._column.setContentsMargins(0, 0, 0, 0)
        for widget in (self.summary, self.unchecked, self.more, self.rest):
            self._column.addWidget(widget)
            widget.hide()

    def show_diagnosis(self, diagnosis: Diagnosis) -> None:
        while self.cards:
            self.cards.pop().deleteLater()
        for index, finding in enumerate(diagnosis.findings):
            card = QFrame()
            card.setProperty("severity", finding.severity)
            lines = QVBoxLayout(card)
            lines.setContentsMargins(10, 4, 4, 4)
            lines.setSpacing(2)
            lines.addWidget(label(f"{finding.title} ({finding.severity}): {finding.evidence}"))
            lines.addWidget(label(f"Remedy: {for_window(finding.remedy, finding.action)}", "quiet"))
            self._column.insertWidget(1 + index, card)
            self.cards.append(card)
        self.summary.setText(diagnosis.describe())
        self.summary.show()
        not_made = [f"{c.title}, not checked: {for_window(c.reason, c.action)}" for c in diagnosis.unchecked]
        self.unchecked.setText("\n".join(not_made))
        self.unchecked.setVisible(bool(not_made))
        self.more.setText(f"&Show the {counted(len(diagnosis.passed), 'check')} that passed")
        self.more.setVisible(bool(diagnosis.passed))
        self.rest.setText("\n".join(f"{check.title}: {check.evidence}" for check in diagnosis.passed))
