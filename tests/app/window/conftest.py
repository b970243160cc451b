import pytest

from rigtune.app.window.window import Window
from rigtune.engine.machine.sysfs import LIVE_ROOT
from support.window import wait_until_idle


@pytest.fixture
def open_window(qtbot):
    def open_window(page=None, sysroot=LIVE_ROOT, transport=None, size=(1440, 900)):
        """Only the page that is named is built, and the machine is not read, which saves the tests processes."""
        window = Window(sysroot, transport)
        qtbot.addWidget(window)
        window.resize(*size)
        window.show()
        if page:
            window.open_page(page)
        wait_until_idle(qtbot, window)
        return window

    return open_window
