"""Measures a profile again on today's build, and says whether it has become slower than its record."""

from PySide6.QtWidgets import QFileDialog

from rigtune.app.cli.results.tuning import RecheckResult
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.hosts.host import Host
from rigtune.app.hosts.job import Job
from rigtune.engine.tuning.store.profile import Profile, profile_text
from rigtune.widgets.charts.canvas import format_speed
from rigtune.widgets.parts.badges import Badge
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.parts.layouts import row
from rigtune.widgets.parts.text import paragraph
from rigtune.widgets.theme import Tone

RECHECK_TIP = "After an update: measure these settings again, and compare with this record."
_VERDICTS: dict[str, tuple[str, Tone]] = {
    "slower": ("Slower", "warning"),
    "faster": ("Faster", "accent"),
    "no-difference": ("No difference", "soft"),
}


class RecheckCard(Card):
    """Hidden until a check is started."""

    def __init__(self, host: Host, problem: Banner) -> None:
        super().__init__()
        self._host = host
        self._problem = problem
        self._job: Job | None = None
        self._profile = Profile()
        self.badge = Badge()
        self.words = paragraph(tone="text")
        self._another = button("Check another build…", self._check_another)
        dismiss = button("Dismiss", self.dismiss, "icon", icon="x")
        self.body.addLayout(row(self.badge, (self.words, 1), self._another, dismiss))
        self.hide()

    def check(self, profile: Profile, *flags: str) -> None:
        self.dismiss()
        self._profile = profile
        self._problem.hide()
        self.badge.show_text("Checking")
        self.words.setText("Measuring these settings on today's build, from fresh loads.")
        self._another.setVisible(profile.llama is not None and not self._host.name)
        self.show()
        arguments = ["recheck", *flags, "-"]
        command = Command("Checking the build", arguments, RecheckResult, Lane.MEASURING, (), profile_text(profile))
        job = self._host.run(command, self._show_result, self._problem.show_error)
        job.ended.connect(lambda: self._hide_if_unanswered(job))
        self._job = job

    def dismiss(self) -> None:
        if self._job:
            self._job.cancel()
        self.hide()

    def _show_result(self, found: RecheckResult) -> None:
        self._job = None
        self.badge.show_text(*_VERDICTS[found.verdict])
        speeds = (
            f"Decode {format_speed(found.decode_tps)} tokens/s, was {format_speed(found.recorded_decode_tps)}. "
            f"Prompt {format_speed(found.prompt_tps)}, was {format_speed(found.recorded_prompt_tps)}."
        )
        doubt = f" Some runs may be distorted: {found.marks[-1]}." if found.marks else ""
        self.words.setText(f"{found.headline()} {speeds}{doubt}")

    def _hide_if_unanswered(self, job: Job) -> None:
        if job is self._job:
            self.hide()

    def _check_another(self) -> None:
        folder = QFileDialog.getExistingDirectory(self, "Choose the folder that holds llama-server")
        if folder:
            self.check(self._profile, f"--llama-dir={folder}")
