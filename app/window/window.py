"""The window's frame: pages beside their navigation, the model above them, and the running job below."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QByteArray, Qt, QTimer, Signal
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QPaintEvent
from PySide6.QtWidgets import QFileDialog, QInputDialog, QLineEdit, QScrollArea, QStackedWidget, QWidget

from rigtune.app.hosts.command import Command
from rigtune.app.hosts.host import Host
from rigtune.app.hosts.local import Local
from rigtune.app.hosts.transport import Transport
from rigtune.app.window.appearance import Appearance
from rigtune.app.window.footer import Footer
from rigtune.app.window.header import Header
from rigtune.app.window.menus import Menus
from rigtune.app.window.model_picker import ModelPicker
from rigtune.app.window.navigation import Navigation
from rigtune.app.window.page import Context, Page, PageName
from rigtune.app.window.pages import PAGES
from rigtune.app.window.preloading import Preloader
from rigtune.engine.base.files import data_directory
from rigtune.widgets.parts.banner import Banner
from rigtune.widgets.parts.layouts import Rule, column, holder, row
from rigtune.widgets.theme import theme

if TYPE_CHECKING:
    from rigtune.engine.tuning.store.profile import Profile

SMALLEST_SIZE = (1024, 640)
_FIRST_SIZE = (1440, 900)
_BREATH_MS = 5  # between two pieces of work that together would be felt as a stall
_MODEL_RESULTS = "rigtune.app.cli.results.model"
_LATER_PAGES: tuple[PageName, ...] = ("tune", "models", "serve", "history")
_GEOMETRY_KEY = "window/geometry"


class Window(QWidget):
    """It is empty until `start`, or `open_page`, is called."""

    first_painted = Signal()

    def __init__(self, sysroot: Path, transport: Transport | None = None, scheme: str | None = None) -> None:
        super().__init__()
        self.host = Host(transport or Local(), self)
        self.context = Context(self.host, sysroot, self)
        self.appearance = Appearance(self.context.preferences, scheme, self)
        self.problem = Banner()
        self.picker = ModelPicker(self.context, self.problem)
        self.footer = Footer(self.host)
        self.menus = Menus(self)
        self.header = Header(self.context, self.picker, self.menus)
        self.navigation = Navigation(self.menus.pages.values(), self.menus.settings)
        self.current: PageName | None = None
        self._pages: dict[PageName, Page] = {}
        self._areas = {name: QScrollArea(widgetResizable=True) for name in PAGES}
        self._stack = QStackedWidget()
        self.preloader = Preloader(self)
        self._wanted: PageName | None = None
        self._has_painted = False
        self._has_started = False
        self._lay_out()
        self._restore_size()
        self.setWindowTitle(f"Rigtune on {self.host.name}" if self.host.name else "Rigtune")
        self.setAcceptDrops(True)
        theme.changed.connect(self._dress)
        self.host.password_needed.connect(self._ask_for_password)
        self.context.page_wanted.connect(self.request_page)
        self.context.tune_wanted.connect(self._tune)
        self.context.run_wanted.connect(self._show_run)
        self.context.serve_wanted.connect(self._serve)

    def start(self) -> None:
        self._has_started = True
        self.preloader.load([PAGES["rig"].module, _MODEL_RESULTS, *(PAGES[name].module for name in _LATER_PAGES)])
        self.request_page("rig")
        self.preloader.when_loaded(PAGES["rig"].module, self.read_machine)
        self.preloader.when_loaded(_MODEL_RESULTS, self.picker.inspect)

    def read_machine(self) -> None:
        from rigtune.app.cli.results.machine import TopologyResult

        command = Command("Reading the machine", ["topology", f"--sysroot={self.context.sysroot}"], TopologyResult)
        self.host.run(command, self.context.state.topology.set, self.problem.show_error)

    def page(self, name: PageName) -> Any:
        if name not in self._pages:
            page = PAGES[name].load()(self.context)
            self._pages[name] = page
            theme.dress(self._areas[name])
            self._areas[name].setWidget(page)
            page.setAutoFillBackground(False)
            page.status.subscribe(lambda _: self._show_status())
        return self._pages[name]

    def open_page(self, name: PageName) -> Any:
        page = self.page(name)
        self._wanted = name
        self.current = name
        theme.dress(self._areas[name])
        self._stack.setCurrentWidget(self._areas[name])
        self.menus.show_page(name, page)
        self._show_status()
        return page

    def request_page(self, name: PageName, then: Callable[[Any], object] = lambda page: None) -> None:
        """Open it as soon as it has been imported, unless another is asked for meanwhile."""

        def open_if_wanted() -> None:
            if self._wanted == name:
                then(self.open_page(name))

        def build_and_open() -> None:
            if name in self._pages or not self._has_started:
                open_if_wanted()
                return
            self.page(name)
            QTimer.singleShot(_BREATH_MS, self, open_if_wanted)

        self._wanted = name
        self.preloader.when_loaded(PAGES[name].module, build_and_open)

    def open_file(self, path: Path) -> None:
        """A page's own kind of file goes to that page. Any other is taken for a model, whose header will tell."""
        for name, listing in PAGES.items():
            if path.name.lower().endswith(listing.suffixes):
                self.request_page(name, lambda page: page.open_file(path))
                return
        if self.host.name:
            self.problem.show_warning(f"{path} is on this machine. Choose a model on {self.host.name}, by its path.")
        else:
            self.picker.choose(str(path))

    def ask_for_profile(self) -> None:
        folder = str(data_directory() / "profiles")
        path, _ = QFileDialog.getOpenFileName(self.header, "Open a profile", folder, "Profiles (*.toml);;All files (*)")
        if path:
            self.request_page("tune", lambda page: page.open_file(Path(path)))

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self._has_painted:
            self._has_painted = True
            self.first_painted.emit()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if _dropped_paths(event):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        for path in _dropped_paths(event)[:1]:  # any shard names the whole model
            event.acceptProposedAction()
            self.open_file(path)

    def closeEvent(self, event: QCloseEvent) -> None:
        self.context.preferences.remember(_GEOMETRY_KEY, bytes(self.saveGeometry().data()).hex())
        self.hide()  # since a tuner takes a moment to save its trials
        for page in self._pages.values():
            page.shut_down()
        self.context.preferences.save()
        self.host.close()
        super().closeEvent(event)

    def _lay_out(self) -> None:
        for name, area in self._areas.items():
            area.setAccessibleName(PAGES[name].title)
            area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            self._stack.addWidget(area)
        self.problem.setProperty("spans", True)
        above = holder(column(self.header, Rule(), self.problem, spacing=0))
        below = holder(column(Rule(), self.footer, spacing=0))
        self._frame = (self.navigation, above, below)
        self._dress()
        main = column(above, (self._stack, 1), below, spacing=0)
        self.setLayout(row(self.navigation, (main, 1), spacing=0))
        self._stack.setFocus()  # or the first button would wear the focus ring

    def _dress(self) -> None:
        """Other pages catch up when they are opened."""
        for part in self._frame:
            theme.dress(part)
        if self.current:
            area = self._areas[self.current]
            QTimer.singleShot(_BREATH_MS, self, lambda: theme.dress(area))

    def _restore_size(self) -> None:
        self.setMinimumSize(*SMALLEST_SIZE)
        self.resize(*_FIRST_SIZE)
        if not self.restoreGeometry(QByteArray.fromHex(self.context.preferences.text(_GEOMETRY_KEY).encode())):
            self.resize(self.size().boundedTo(self.screen().availableSize()))

    def _show_status(self) -> None:
        if self.current:
            self.footer.show_idle_text(self._pages[self.current].status.value)

    def _ask_for_password(self) -> None:
        dialog = QInputDialog(self.header)
        dialog.setWindowTitle("Unlock")
        dialog.setLabelText(f"Your password for sudo on {self.host.name}, or nothing if it needs none")
        dialog.setTextEchoMode(QLineEdit.EchoMode.Password)
        dialog.finished.connect(lambda agreed: self.host.give_password(dialog.textValue() if agreed else ""))
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()

    def _tune(self, arguments: list[str]) -> None:
        self.request_page("tune", lambda page: page.start(arguments) if arguments else page.show_setup())

    def _show_run(self, profile: "Profile", number: int) -> None:
        origin = f"Replayed from run {number} of the history."
        self.request_page("tune", lambda page: page.show_profile(profile, origin, number))

    def _serve(self, profile: "Profile | None") -> None:
        self.request_page("serve", lambda page: page.serve(profile))


def _dropped_paths(event: QDropEvent) -> list[Path]:
    return [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
