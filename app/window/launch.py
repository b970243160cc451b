"""Opens the window, or says what stands in the way."""

import ctypes
import os
import signal
import sys
from contextlib import closing
from pathlib import Path

from rigtune.app.hosts.local import Local
from rigtune.app.hosts.transport import Transport
from rigtune.engine.base.errors import RigtuneError
from rigtune.engine.base.files import RESOURCES

# The libraries that Qt's wheels leave to the system, with their packages on Debian and on Fedora.
_QT_LIBRARIES = {
    "libEGL.so.1": ("libegl1", "libglvnd-egl"),
    "libGL.so.1": ("libgl1", "libglvnd-glx"),
    "libdbus-1.so.3": ("libdbus-1-3", "dbus-libs"),
    "libfontconfig.so.1": ("libfontconfig1", "fontconfig"),
    "libglib-2.0.so.0": ("libglib2.0-0", "glib2"),
    "libxkbcommon.so.0": ("libxkbcommon0", "libxkbcommon"),
}
_X11_LIBRARIES = {
    "libxcb-cursor.so.0": ("libxcb-cursor0", "xcb-util-cursor"),
    "libxcb-icccm.so.4": ("libxcb-icccm4", "xcb-util-wm"),
    "libxcb-keysyms.so.1": ("libxcb-keysyms1", "xcb-util-keysyms"),
    "libxcb-shape.so.0": ("libxcb-shape0", "libxcb"),
    "libxkbcommon-x11.so.0": ("libxkbcommon-x11-0", "libxkbcommon-x11"),
}
_WITHOUT_WINDOW = "run rigtune tune in the terminal"


def open_window(sysroot: Path, scheme: str | None, host_name: str | None, host_program: str | None) -> int:
    check_display()
    if not host_name:
        return _run(sysroot, scheme, Local())
    from rigtune.app.hosts.ssh import Ssh

    with closing(Ssh(host_name, host_program)) as transport:
        return _run(sysroot, scheme, transport)


def _run(sysroot: Path, scheme: str | None, transport: Transport) -> int:
    from PySide6.QtCore import Qt, QtMsgType, qInstallMessageHandler
    from PySide6.QtGui import QIcon
    from PySide6.QtWidgets import QApplication

    from rigtune.app.window.window import Window

    def leave_if_fatal(kind: QtMsgType, context: object, message: str) -> None:
        if kind == QtMsgType.QtFatalMsg:  # Qt would dump core
            print(f"rigtune: Cannot open the display. Check DISPLAY, or {_WITHOUT_WINDOW}.", file=sys.stderr)
            os._exit(1)

    qInstallMessageHandler(leave_if_fatal)
    application = QApplication(["rigtune"])
    qInstallMessageHandler(None)
    application.setDesktopFileName("rigtune")
    application.setWindowIcon(QIcon(str(RESOURCES / "rigtune.svg")))
    # Python's handlers do not run inside Qt's loop. Jobs die with the window, and write their files atomically.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    window = Window(sysroot, transport, scheme)
    window.first_painted.connect(window.start, Qt.ConnectionType.QueuedConnection)
    window.show()
    return application.exec()


def check_display() -> None:
    wayland, x11 = os.environ.get("WAYLAND_DISPLAY"), os.environ.get("DISPLAY")
    platform = os.environ.get("QT_QPA_PLATFORM") or (wayland and "wayland") or (x11 and "xcb")
    if not platform:
        raise RigtuneError(f"There is no display for the window. Set DISPLAY, or {_WITHOUT_WINDOW}.")
    needed = _QT_LIBRARIES | (_X11_LIBRARIES if platform == "xcb" else {})
    if missing := [packages for library, packages in needed.items() if not _loads(library)]:
        debian, fedora = (" ".join(names) for names in zip(*missing, strict=True))
        raise RigtuneError(
            f"The window lacks system libraries. Run `sudo apt install {debian}`, or `sudo dnf install {fedora}`."
        )


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
