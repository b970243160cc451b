"""The doctor's findings, worst first, with what was in order and what could not be checked folded below."""

from PySide6.QtWidgets import QCheckBox, QFrame, QVBoxLayout, QWidget

from rigtune.engine.telemetry.doctor.verdicts import Diagnosis
from rigtune.widgets.text import label


class Findings(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.cards: list[QFrame] = []
        self.nothing = label("Nothing is wrong in what could be checked.")
        self.more, self.rest = QCheckBox(), label(role="quiet")
        self.more.toggled.connect(self.rest.setVisible)
        self._column = QVBoxLayout(self)
        self._column.setContentsMargins(0, 0, 0, 0)
        for widget in (self.nothing, self.more, self.rest):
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
            lines.addWidget(label(f"{finding.severity.capitalize()}: {finding.evidence}"))
            lines.addWidget(label(f"Remedy: {finding.remedy}", "quiet"))
            self._column.insertWidget(index, card)
            self.cards.append(card)
        self.nothing.setVisible(not diagnosis.findings)
        self.more.setText(f"&Show the {len(diagnosis.passed)} checks passed and {len(diagnosis.unchecked)} not made")
        self.more.show()
        passed = [f"In order: {check.evidence}" for check in diagnosis.passed]
        self.rest.setText("\n".join(passed + [f"Not checked, {c.id}: {c.reason}" for c in diagnosis.unchecked]))
