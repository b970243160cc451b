"""The verdict of a tuning run, the evidence for it, and its profile."""

from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QHBoxLayout, QPushButton, QVBoxLayout, QWidget

from rigtune.app.cli.results.tuning import TuneResult
from rigtune.app.window.page import Context
from rigtune.app.window.pages.tune.export_dialog import ExportDialog
from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.files import data_directory
from rigtune.engine.tuning.results import Outcome, describe_changes, placement_label
from rigtune.engine.tuning.store.profile import Profile, read_profile
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.tables.table import Table
from rigtune.widgets.text import label, row_of
from rigtune.widgets.tuning.breakdown_chart import BreakdownChart
from rigtune.widgets.tuning.thread_curve import ThreadCurve
from rigtune.widgets.tuning.trial_table import TrialTable, figures_of


class ResultsPage(QWidget):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self._profile, self.serve_button = Profile(), button("Serve now", lambda: context.serve(self._profile))
        self.verdict = label("No result yet. Tune a model, or open a profile.", "headline")
        self.problem, self.origin, self.remarks = Banner(), label(role="quiet"), label()
        self.save_button, open_button = QPushButton("&Export…"), QPushButton("Open &profile…")
        self.save_button.setProperty("kind", "primary")
        self.save_button.setEnabled(False)
        self.save_button.clicked.connect(lambda: ExportDialog(self._profile, context.host, self).open())
        open_button.clicked.connect(self._choose_profile)
        self.contenders, self.placements, self.trials = Table(), Table(), TrialTable(visible_rows=12)
        self._curve, self.breakdown = ThreadCurve(), BreakdownChart()

        self._evidence = QWidget()
        evidence, charts = QVBoxLayout(self._evidence), QHBoxLayout()
        evidence.setContentsMargins(0, 0, 0, 0)
        charts.addWidget(self._curve, 2)
        charts.addWidget(self.breakdown, 3)
        evidence.addWidget(self.contenders)
        evidence.addWidget(self.remarks)
        evidence.addLayout(charts)
        for heading, table in (("Placement", self.placements), ("Trials", self.trials)):
            evidence.addWidget(label(heading, "heading"))
            evidence.addWidget(table)
        self._evidence.hide()

        column = QVBoxLayout(self)
        column.addLayout(row_of(self.verdict, open_button, self.save_button))
        for widget in (self.problem, self.origin, self.serve_button, self._evidence):
            column.addWidget(widget)
        column.addStretch()

    def show_result(self, tuned: TuneResult) -> None:
        if tuned.profile_path:
            use = "Export gives the command." if tuned.profile.llama else "rigtune run now uses it."
            self.show_profile(tuned.profile, f"The profile is saved as {tuned.profile_path}. {use}")
        else:
            self.show_profile(
                tuned.profile, "This result is provisional, so the earlier profile is kept. History can resume it."
            )

    def open_profile(self, path: Path) -> None:
        try:
            self.show_profile(read_profile(path), f"Replayed from {path}.")
        except RigtuneError as error:
            self.problem.show_error(str(error))

    def _choose_profile(self) -> None:
        folder = str(data_directory() / "profiles")
        path, _ = QFileDialog.getOpenFileName(self, "Open a profile", folder, "Profiles (*.toml);;All files (*)")
        if path:
            self.open_profile(Path(path))

    def show_profile(self, profile: Profile, whereabouts: str) -> None:
        self._profile, outcome = profile, profile.measurements
        self.problem.hide()
        self.save_button.setEnabled(True)
        self._evidence.setVisible(outcome is not None)
        if outcome is None:
            self.verdict.setText("This profile holds settings, and no measurements.")
            self.origin.setText(whereabouts)
            return
        model = profile.model.name + (" (synthetic)" if profile.model.synthetic else "") if profile.model else "a model"
        work = outcome.workload
        self.verdict.setText(outcome.headline())
        self.origin.setText(
            f"Measured on the {profile.backend} engine with {model}: prompts of {work.prompt_tokens} tokens and "
            f"{work.decode_tokens} decoded, at depth {work.depth}. {whereabouts}"
        )
        self._show_evidence(outcome)

    def _show_evidence(self, outcome: Outcome) -> None:
        base = outcome.baseline.settings
        self.contenders.fill(
            ["", "Engine", "Prompt tokens/s", "Decode tokens/s", "Memory", "Settings"],
            [[name, t.backend, *figures_of(t), describe_changes(base, t.settings)] for name, t in outcome.contenders()],
        )
        self.remarks.setText("\n".join(outcome.remarks()))
        placed = {t.settings: t for t in outcome.trials if t.stage in ("baseline", "placement", "load mode")}.values()
        self.placements.fill(
            ["Requested", "Decode tokens/s", "Observed by the kernel"],
            [[placement_label(t.settings), figures_of(t)[1], t.error or t.observed_placement] for t in placed],
        )
        self._curve.show_trials(outcome.thread_sweep())
        self.breakdown.setVisible(bool(outcome.best.breakdown))
        self.breakdown.show_costs(outcome.best.breakdown)
        self.trials.show_trials(outcome.trials)
