"""What a page is given, and what the frame may ask of it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QScrollArea, QWidget

from rigtune.app.hosts.host import Host
from rigtune.app.state.observable import Observable
from rigtune.app.state.shared import SharedState
from rigtune.app.window.preferences import Preferences
from rigtune.widgets.parts.layouts import column
from rigtune.widgets.theme import theme

if TYPE_CHECKING:
    from rigtune.engine.tuning.store.profile import Profile

PageName = Literal["rig", "models", "tune", "serve", "history"]


class Context(QObject):
    """Pages know nothing of one another. They share this, and ask through it."""

    page_wanted = Signal(str)
    model_wanted = Signal(str)
    model_dialog_wanted = Signal()
    tune_wanted = Signal(list)  # the tuner's arguments
    run_wanted = Signal(object, int)  # the profile of a run in the history, and its number
    serve_wanted = Signal(object)  # a profile, or None

    def __init__(self, host: Host, sysroot: Path, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.host = host
        self.sysroot = sysroot
        self.state = SharedState()
        self.preferences = Preferences()
        self.host_key = f"hosts/{host.name or 'local'}"  # for remembering paths, which mean nothing on another machine

    def open_page(self, name: PageName) -> None:
        self.page_wanted.emit(name)

    def choose_model(self, name: str) -> None:
        """`state.model` has the name at once, and the description a moment later."""
        self.model_wanted.emit(name)

    def ask_for_model(self) -> None:
        self.model_dialog_wanted.emit()

    def tune(self, flags: list[str] | None = None) -> None:
        """Open the Tune page's set-up. With flags, even none, start tuning the chosen model with them."""
        self.tune_wanted.emit([] if flags is None else ["tune", *flags, *self.state.model.value.arguments()])

    def serve(self, profile: "Profile | None" = None) -> None:
        """Open the Serve page and start this profile's server, or else the chosen model's."""
        self.serve_wanted.emit(profile)


class Page(QWidget):
    """Built when it is first wanted. Its `actions()` make a menu, and their shortcuts work while it is shown."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.status = Observable("")  # the footer shows it while no job runs
        self.body = column(spacing=theme.space.gap, margin=theme.space.gap)
        self.setLayout(self.body)

    def add_action(self, text: str, act: Callable[[], object], shortcut: str = "") -> QAction:
        action = QAction(text, self)
        action.setShortcut(QKeySequence(shortcut))
        action.triggered.connect(lambda: act())
        self.addAction(action)
        return action

    def reveal(self, part: QWidget) -> None:
        """Scroll to it, in a window that is too short for the whole page."""
        viewport = self.parentWidget()
        area = viewport.parentWidget() if viewport else None
        if isinstance(area, QScrollArea):
            area.ensureWidgetVisible(part)

    def open_file(self, path: Path) -> None:
        """Show a file of a kind that `PAGES` lists for this page."""
        raise NotImplementedError

    def shut_down(self) -> None:
        """The window is closing. The host stops every job by itself."""
