"""The experts: how the server uses them now, and what a GPU cache would buy, from a recording or a trace."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QScrollArea

from rigtune.app.cli.results.model import ExpertsResult
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.hosts.host import Host
from rigtune.app.state.server import ServerState
from rigtune.engine.expert_cache.hit_curve import Study
from rigtune.widgets.experts.heat_map import Heat, HeatMap
from rigtune.widgets.experts.study_view import StudyView
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.parts.buttons import Segmented, button
from rigtune.widgets.parts.cards import Card, EmptyState
from rigtune.widgets.parts.layouts import STRETCH, holder, row
from rigtune.widgets.parts.text import ElidedLabel

_VIEWS = {"use": "By use", "number": "By number", "sizes": "Cache sizes"}
_RECORDING = "Recording runs the model over 4,096 tokens of text. It needs no GPU."


class ExpertsCard(Card):
    study_started = Signal()

    def __init__(self, host: Host, model_arguments: Callable[[], list[str]]) -> None:
        self.views = Segmented("View", _VIEWS)
        super().__init__("Experts", "", self.views)
        self._host = host
        self._state = ServerState()
        self._shown: object = None
        self._study: Study | None = None
        self._studied_after: object = None  # the server's latest use when the study came
        self._is_studying = False
        self.problem = Banner()
        self.heat_map = HeatMap()
        self.sizes = StudyView()
        self._sizes_holder = QScrollArea(widgetResizable=True)
        self._sizes_holder.setWidget(self.sizes)
        self.sizes.setAutoFillBackground(False)
        self.empty = EmptyState("grid-four", "")
        self.record_button = button("Record routing", lambda: self.study(model_arguments()), icon="record")
        self.record_button.setToolTip(_RECORDING)
        self.open_button = button("Open a trace…", self.choose_trace, icon="folder-open")
        self._note = ElidedLabel(style="small", tone="muted")
        self._tools = holder(row(self._note, STRETCH, self.open_button, self.record_button))
        self.body.addWidget(self.problem)
        for view in (self.heat_map, self._sizes_holder, self.empty):
            self.body.addWidget(view, 1)
        self.body.addWidget(self._tools)
        self.views.chosen.connect(self._refresh)
        self._refresh()

    def show_state(self, state: ServerState) -> None:
        shown = (state.phase, state.use, state.rates)
        self._state = state
        if shown != self._shown:  # the map is costly to draw, and most events are about requests
            self._shown = shown
            self._refresh()

    def choose_trace(self) -> None:
        path, _ = QFileDialog.getOpenFileName(self, "Open a trace")
        if path:
            self.study([f"--trace={path}"])

    def study(self, arguments: list[str]) -> None:
        command = Command("Studying the experts", ["experts", *arguments], ExpertsResult, Lane.MEASURING)
        self._host.run(command, self._show_study, self.problem.show_error).ended.connect(self._end_study)
        self.problem.hide()
        self._is_studying = True
        self._refresh()
        self.study_started.emit()

    def _show_study(self, study: Study) -> None:
        self._study = study
        self._studied_after = self._state.use
        self.sizes.show_study(study)
        self.views.choose("sizes")

    def _end_study(self) -> None:
        self._is_studying = False
        self._refresh()

    def _heat(self) -> Heat | None:
        """The newer of the server's and the study's."""
        use = self._state.use
        if use and use is not self._studied_after:
            shape = (len(use.layers), -1)
            return Heat(
                layers=use.layers,
                use=np.frombuffer(use.use_per_mille, "<u2").reshape(shape) / 1000,
                tokens="recent tokens",
                cached=np.frombuffer(use.cached, np.bool_).reshape(shape),
                gpus=use.gpus,
                hit_rates=self._state.rates.layer_hit_rates if self._state.rates else {},
            )
        if self._study:
            tokens = "synthetic tokens" if self._study.synthetic else "recorded tokens"
            return Heat(self._study.layers, np.array(self._study.use), tokens)
        return None

    def _refresh(self) -> None:
        wants_sizes = self.views.current == "sizes"
        heat = self._heat()
        shows_heat = heat is not None and not wants_sizes
        shows_sizes = self._study is not None and wants_sizes
        self.subtitle.setText(f"{len(heat.layers)} layers \N{MULTIPLICATION SIGN} {heat.use.shape[1]}" if heat else "")
        if heat and shows_heat:
            self.heat_map.show_heat(heat, by_use=self.views.current == "use")
        self.heat_map.setVisible(shows_heat)
        self._sizes_holder.setVisible(shows_sizes)
        self.empty.setVisible(not shows_heat and not shows_sizes)
        title, message = self._words_when_empty(wants_sizes)
        self.empty.title.setText(title)
        self.empty.message.setText(message)
        self._tools.setVisible(not shows_heat)
        self._note.setText("A study waits until the server stops." if self._state.is_up else "")
        self.record_button.setEnabled(not self._is_studying)
        self.open_button.setEnabled(not self._is_studying)

    def _words_when_empty(self, wants_sizes: bool) -> tuple[str, str]:
        serving = self._state.serving if self._state.is_up else None
        if wants_sizes:
            return "See what a GPU cache of experts would buy", _RECORDING
        if serving and serving.backend != "embedded":
            return "llama-server does not tell its routing", "Record it on Rigtune's engine, or open a trace."
        return "See which experts the model uses", "The map fills as the server writes an answer."
