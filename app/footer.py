"""The strip that always shows the running job, and stops it."""

from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QFrame, QHBoxLayout, QProgressBar, QPushButton

from rigtune.app.jobs import Job, JobQueue
from rigtune.engine.base.events import Event, Progress, Serving
from rigtune.widgets.text import label

_BAR_STEPS = 1000


class Footer(QFrame):
    def __init__(self, jobs: JobQueue) -> None:
        super().__init__()
        self.setObjectName("footer")
        self.status, self._bar, self.stop_button = label(), QProgressBar(), QPushButton("Stop")
        self._bar.setFixedWidth(220)
        self._bar.setTextVisible(False)
        self.stop_button.setShortcut(QKeySequence("Ctrl+."))
        self.stop_button.setToolTip("Ctrl+.")
        self.stop_button.clicked.connect(lambda: jobs.stop())
        row = QHBoxLayout(self)
        row.addWidget(self.status, 1)
        row.addWidget(self._bar)
        row.addWidget(self.stop_button)
        jobs.started.connect(self._follow)
        jobs.emptied.connect(lambda: self._show("Idle", running=False))
        self._show("Idle", running=False)

    def _follow(self, job: Job) -> None:
        self._show(job.title, running=True)
        job.reported.connect(self._show_progress)

    def _show(self, text: str, running: bool) -> None:
        self.status.setText(text)
        self._bar.reset()  # not the endless animation, which would cost the trials CPU time
        self._bar.setVisible(running)
        self.stop_button.setEnabled(running)

    def _show_progress(self, event: Event) -> None:
        if isinstance(event, Progress) and event.total:
            self.status.setText(event.stage)
            self._bar.setMaximum(_BAR_STEPS)
            self._bar.setValue(round(_BAR_STEPS * event.done / event.total))
        elif isinstance(event, Serving):
            self.status.setText(f"Serving at {event.url}/v1")
            self._bar.hide()
