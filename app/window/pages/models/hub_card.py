"""Searches Hugging Face, shows a repository's quants as they are predicted, and the downloads under way."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QComboBox, QLineEdit, QMessageBox

from rigtune.app.cli.results.library import HubResult
from rigtune.app.hosts.command import Command
from rigtune.app.hosts.host import Host
from rigtune.app.hosts.job import Job
from rigtune.app.window.pages.models.downloads import Downloads
from rigtune.engine.base.events import Event
from rigtune.engine.library.entries import Entry, Quants
from rigtune.widgets.library.quant_list import QuantList
from rigtune.widgets.library.transfer_view import TransferView
from rigtune.widgets.library.wording import short_size
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.parts.layouts import column, holder, row
from rigtune.widgets.parts.text import ElidedLabel, label, paragraph, restyle
from rigtune.widgets.theme import Tone, theme

_INVITATION = "Each quant's fit and speed are predicted from its header, before you download it."


class HubCard(Card):
    def __init__(self, host: Host, downloads: Downloads, context_flags: Callable[[], list[str]]) -> None:
        super().__init__()
        self.setAccessibleName("Get models")
        self._host = host
        self._downloads = downloads
        self._context_flags = context_flags
        self._job: Job | None = None
        self.transfers: dict[str, TransferView] = {}

        self.query = QLineEdit(placeholderText="A name or OWNER/REPO, then Enter")
        self.query.setAccessibleName("Search Hugging Face")
        self.query.addAction(theme.icon("magnifying-glass", "muted"), QLineEdit.ActionPosition.LeadingPosition)
        self.query.setStyleSheet("QLineEdit { padding-left: 2px; }")
        self.repositories = QComboBox()
        self.repositories.setAccessibleName("Repository")
        self.repositories.setFont(theme.font("small_strong"))
        self.repositories.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.repositories.hide()
        self.message = paragraph(_INVITATION, "small", "muted")
        self.quants = QuantList()
        title = row(label("Get models", "heading"), (ElidedLabel("from Hugging Face", "small", "muted"), 1))
        top = holder(column(title, self.query, self.repositories, self.message))
        top.setContentsMargins(theme.space.padding, 0, theme.space.padding, 0)
        self.body.setContentsMargins(0, theme.space.padding - 2, 0, theme.space.padding - 2)
        self.body.setSpacing(theme.space.tight)
        self.body.addWidget(top)
        self.body.addWidget(self.quants, 1)

        self.query.returnPressed.connect(self.search)
        self.repositories.activated.connect(self.refresh)
        self.quants.acted_on.connect(downloads.begin)
        downloads.changed.connect(self._show_downloads)
        downloads.finished.connect(self._mark_as_here)

    def search(self) -> None:
        if words := self.query.text().strip():
            self.repositories.clear()
            self.repositories.hide()
            self._ask("Searching Hugging Face", words)

    def refresh(self) -> None:
        """List the chosen repository again. Its headers are remembered."""
        if repository := self.repositories.currentData():
            self._ask("Listing a repository", repository)

    def _ask(self, title: str, words: str) -> None:
        if self._job:
            self._job.cancel()
        self.quants.show_quants([])
        self._say(f"{title}…")
        command = Command(title, ["hub", *self._context_flags(), "--", words], HubResult, events=(Quants,))
        job = self._host.run(command, self._take, lambda message, details: self._say(message, "warning"))
        job.reported.connect(self._hear)
        job.ended.connect(lambda: self._forget(job))
        self._job = job

    def _forget(self, job: Job) -> None:
        if job is self._job:
            self._job = None
            if job.is_stopping:
                self._say("Stopped.")

    def _hear(self, event: Event) -> None:
        if isinstance(event, Quants):
            self._show_quants(event.repository, event.models)

    def _take(self, result: HubResult) -> None:
        self._job = None
        if result.models:
            self._show_quants(result.models[0].where, result.models)
        elif result.repositories:
            for repository in result.repositories:
                self.repositories.addItem(repository.name + (" (gated)" if repository.gated else ""), repository.name)
            self.repositories.show()
            self.refresh()
        else:
            self._say("No repository of GGUF files matches. Try fewer words.")

    def _show_quants(self, repository: str, entries: list[Entry]) -> None:
        if not self.repositories.count():
            self.repositories.addItem(repository, repository)
            self.repositories.show()
        self.quants.show_quants(entries)
        errors = [entry.error for entry in entries if entry.error]
        self._say(errors[0] if len(errors) == len(entries) else "", "warning")  # such as that it is gated
        if self.quants.current:
            self.quants.selected.emit(self.quants.current)

    def _say(self, text: str, tone: Tone = "muted") -> None:
        self.message.setText(text)
        self.message.setVisible(bool(text))
        restyle(self.message, "tone", tone)

    def _mark_as_here(self, name: str, path: str) -> None:
        for entry in self.quants.rows:
            if isinstance(entry, Entry) and entry.path == name:
                entry.local_path = path

    def _show_downloads(self) -> None:
        downloads = self._downloads.all
        for name in self.transfers.keys() - downloads.keys():
            view = self.transfers.pop(name)
            view.hide()
            view.deleteLater()
        for name, download in downloads.items():
            view = self.transfers.get(name) or self._add_transfer(name)
            view.show_transfer(download.transfer, download.is_running, download.bytes_per_second, download.error)
        self.quants.show_downloads(self._downloads.shares)

    def _add_transfer(self, name: str) -> TransferView:
        view = TransferView()
        view.pause_button.clicked.connect(lambda: self._downloads.pause(name))
        view.resume_button.clicked.connect(lambda: self._downloads.resume(name))
        view.discard_button.clicked.connect(lambda: self._ask_to_discard(name))
        self.body.addWidget(view)
        self.transfers[name] = view
        return view

    def _ask_to_discard(self, name: str) -> None:
        done_bytes = self._downloads.all[name].transfer.done_bytes
        if not done_bytes:
            self._downloads.discard(name)
            return
        question = f"Discard the {short_size(done_bytes)} that has been downloaded of {name}?"
        answers = QMessageBox.StandardButton.Discard | QMessageBox.StandardButton.Cancel
        box = QMessageBox(QMessageBox.Icon.NoIcon, "Discard a download", question, answers, self)
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setDefaultButton(QMessageBox.StandardButton.Cancel)
        box.button(QMessageBox.StandardButton.Discard).clicked.connect(lambda: self._downloads.discard(name))
        box.finished.connect(box.deleteLater)
        box.open()
