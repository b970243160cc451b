"""Everything that the frame can do, as actions with their shortcuts."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QActionGroup, QKeySequence
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QGridLayout, QMenu, QMenuBar, QMessageBox

from rigtune.app.window.appearance import SCHEMES
from rigtune.app.window.page import Page, PageName
from rigtune.app.window.pages import PAGES
from rigtune.widgets.parts.layouts import column
from rigtune.widgets.parts.text import label
from rigtune.widgets.theme import theme

if TYPE_CHECKING:
    from rigtune.app.window.window import Window


class Menus(QMenuBar):
    def __init__(self, window: "Window") -> None:
        super().__init__(window)
        self._window = window
        self._page: Page | None = None
        self.setNativeMenuBar(False)
        self.setFont(theme.font("small"))
        self.pages: dict[PageName, QAction] = {}
        self.settings = QMenu("Settings", self)
        self.settings.setIcon(theme.icon("gear"))
        self._add_file_menu()
        self._add_view_menu()
        self._add_run_menu()
        self._page_menu = self.addMenu("&Page")
        self._page_menu.aboutToShow.connect(self._fill_page_menu)
        help_menu = self.addMenu("&Help")
        self._add(help_menu, "&Keyboard shortcuts", self._show_shortcuts, "F1")
        self._add(help_menu, "&About Rigtune", self._show_about)

    def show_page(self, name: PageName, page: Page) -> None:
        self._page = page
        self._page_menu.setEnabled(bool(page.actions()))
        self.pages[name].setChecked(True)
        for each, action in self.pages.items():
            icon = PAGES[each].icon
            action.setIcon(theme.icon(f"{icon}-fill", "text") if each == name else theme.icon(icon, "muted"))

    def _add_file_menu(self) -> None:
        menu = self.addMenu("&File")
        self._add(menu, "Choose a &model…", self._window.picker.browse, "Ctrl+O")
        self._add(menu, "&Type a model's path or name…", self._window.picker.ask_for_name, "Ctrl+L")
        self._add(menu, "Open a &profile…", self._window.ask_for_profile, "Ctrl+Shift+O")
        menu.addSeparator()
        self._add(menu, "&Quit", self._window.close, "Ctrl+Q")

    def _add_view_menu(self) -> None:
        menu = self.addMenu("&View")
        pages = QActionGroup(self)
        for number, name in enumerate(PAGES, 1):
            pages.addAction(self._add_page(menu, name, f"Ctrl+{number}"))
        menu.addSeparator()
        schemes = QActionGroup(self)
        for scheme in SCHEMES:
            schemes.addAction(self._add_scheme(menu, scheme))
        self.settings.addActions(schemes.actions())

    def _add_page(self, menu: QMenu, name: PageName, shortcut: str) -> QAction:
        listing = PAGES[name]
        action = self._add(menu, listing.title, lambda: self._window.request_page(name), shortcut)
        action.setCheckable(True)
        action.setIcon(theme.icon(listing.icon, "muted"))
        action.setIconVisibleInMenu(False)
        action.setToolTip(f"{listing.purpose} ({shortcut})")
        self.pages[name] = action
        return action

    def _add_scheme(self, menu: QMenu, scheme: str) -> QAction:
        action = self._add(menu, SCHEMES[scheme], lambda: self._window.appearance.choose(scheme))
        action.setCheckable(True)
        action.setChecked(scheme == self._window.appearance.scheme)
        return action

    def _add_run_menu(self) -> None:
        menu = self.addMenu("&Run")
        self._add(menu, "&Tune the model…", self._window.context.tune, "Ctrl+T")
        self._add(menu, "&Serve the model", self._window.context.serve, "Ctrl+Shift+S")
        stop = self._add(menu, "St&op the running job", self._window.footer.stop_button.click, "Ctrl+.")
        stop.setEnabled(False)
        self._window.footer.stoppable.connect(stop.setEnabled)

    def _add(self, menu: QMenu, text: str, act: Callable[[], object], shortcut: str = "") -> QAction:
        action = menu.addAction(text)
        action.setShortcut(QKeySequence(shortcut))
        action.triggered.connect(lambda: act())
        return action

    def _fill_page_menu(self) -> None:
        self._page_menu.clear()
        if self._page:
            self._page_menu.addActions(self._page.actions())

    def _show_shortcuts(self) -> None:
        self._fill_page_menu()
        actions = dict.fromkeys(action for menu in self.findChildren(QMenu) for action in menu.actions())
        grid = QGridLayout()
        grid.setHorizontalSpacing(32)
        for line, action in enumerate(action for action in actions if not action.shortcut().isEmpty()):
            grid.addWidget(label(action.iconText()), line, 0)
            grid.addWidget(label(action.shortcut().toString(), tone="muted"), line, 1)
        dialog = QDialog(self)
        dialog.setWindowTitle("Keyboard shortcuts")
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(dialog.reject)
        dialog.setLayout(column(grid, buttons, spacing=theme.space.gap, margin=theme.space.padding))
        dialog.open()

    def _show_about(self) -> None:
        from importlib.metadata import version  # slow to import

        text = f"Rigtune {version('rigtune')} finds the fastest way to run a GGUF model on one Linux workstation."
        QMessageBox.about(self, "About Rigtune", text)
