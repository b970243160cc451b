import gc
import os
import shutil
import sys

import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QColor, QDropEvent
from PySide6.QtWidgets import QMenu, QPushButton

from rigtune import RigtuneError
from rigtune.app.cli.results.machine import DesktopResult
from rigtune.app.hosts.command import Command, Lane
from rigtune.app.window import launch
from rigtune.app.window.notification import notify
from rigtune.app.window.pages import PAGES
from rigtune.app.window.window import Window
from rigtune.engine.base.events import Progress, Serving
from rigtune.engine.machine.sysfs import LIVE_ROOT
from rigtune.widgets.theme import DARK, LIGHT, theme
from support.models import DATA
from support.window import PATIENCE_MS, Script


def drop(window, url):
    data = QMimeData()
    data.setUrls([url])
    keys = (Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier)
    window.dropEvent(QDropEvent(QPointF(300, 300), Qt.DropAction.CopyAction, data, *keys))


def click(qtbot, window, text):
    (button,) = [each for each in window.findChildren(QPushButton) if each.isVisible() and each.text() == text]
    qtbot.mouseClick(button, Qt.MouseButton.LeftButton)


def test_missing_system_libraries_are_named_by_package(monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    monkeypatch.setattr(launch, "_loads", lambda library: library not in ("libEGL.so.1", "libxcb-cursor.so.0"))
    with pytest.raises(RigtuneError, match="apt install libegl1 libxcb-cursor0`"):
        launch.check_display()


def test_two_clicks_lead_from_the_first_launch_to_a_running_tune(qtbot, open_window, monkeypatch):
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr(sys, "setswitchinterval", lambda seconds: None)
    script = Script(tune=[])
    window = open_window(transport=script)
    window.start()
    qtbot.waitUntil(lambda: window.current == "rig", timeout=PATIENCE_MS)
    click(qtbot, window, "Tune")
    qtbot.waitUntil(lambda: window.current == "tune", timeout=PATIENCE_MS)
    click(qtbot, window, "Start tuning")
    qtbot.waitUntil(lambda: script.started[-1][0] == "tune", timeout=PATIENCE_MS)
    qtbot.waitUntil(lambda: not window.preloader.is_loading, timeout=PATIENCE_MS)


def test_a_dropped_model_is_chosen_and_a_dropped_profile_opened(qtbot, open_window):
    window = open_window(transport=Script())
    drop(window, QUrl("https://example.org/model.gguf"))
    assert not window.context.state.model.value.name
    drop(window, QUrl.fromLocalFile("/models/a #1.GGUF"))
    assert window.context.state.model.value.arguments() == ["--", "/models/a #1.GGUF"]
    drop(window, QUrl.fromLocalFile(str(DATA / "profiles" / "format-1.toml")))
    qtbot.waitUntil(window.page("tune").setup.isHidden, timeout=PATIENCE_MS)
    assert window.current == "tune" and window.page("tune").view.run.outcome


def test_a_model_dropped_on_a_remote_window_is_not_taken_for_one_there(open_window):
    window = open_window(transport=Script("rig"))
    drop(window, QUrl.fromLocalFile("/models/a.gguf"))
    assert "Choose a model on rig" in window.problem.message.text() and not window.context.state.model.value.name


def test_the_footer_shows_a_server_and_a_download_and_stops_each(qtbot, open_window):
    window = open_window(transport=Script(serve=[Serving("http://here")], models=[Progress("Downloading", 1, 4)]))
    server = window.host.run(Command("Serving", ["serve"], DesktopResult, Lane.SERVING, [Serving]))
    download = window.host.run(Command("Fetching", ["models"], DesktopResult))
    footer = window.footer
    qtbot.waitUntil(lambda: download.progress is not None and "here" in footer.status.text(), timeout=PATIENCE_MS)
    assert footer.status.text() == "Serving at http://here/v1"
    footer.stop_button.click()
    qtbot.waitUntil(lambda: server.has_ended, timeout=PATIENCE_MS)
    assert footer.status.text() == "Downloading" and not download.has_ended
    footer.stop_button.click()
    qtbot.waitUntil(lambda: footer.status.text() == "Idle", timeout=PATIENCE_MS)


def test_shortcuts_open_pages_and_none_is_taken_twice(qtbot, open_window):
    window = open_window(transport=Script())
    with qtbot.waitActive(window):
        window.activateWindow()
    frame = {action for menu in window.menus.findChildren(QMenu) for action in menu.actions()}
    for number, name in enumerate(PAGES, 1):
        qtbot.keyClick(window, str(number), Qt.KeyboardModifier.ControlModifier)
        assert window.current == name
        keys = [action.shortcut().toString() for action in (*frame, *window.page(name).actions())]
        assert len(set(filter(None, keys))) == len(list(filter(None, keys)))
    qtbot.keyRelease(window, Qt.Key.Key_Control)  # or later tests would find it held


def test_the_theme_switches_while_the_window_is_open_and_is_remembered_with_the_size(qtbot, open_window):
    window = open_window(transport=Script(), size=(1100, 700))
    for scheme, colours in (("dark", DARK), ("light", LIGHT)):
        window.appearance.choose(scheme)
        assert window.navigation.grab().toImage().pixelColor(3, 500) == QColor(colours.card)
    window.close()
    theme.apply(dark=True)
    reopened = Window(LIVE_ROOT, Script())
    qtbot.addWidget(reopened)
    assert not theme.is_dark and reopened.height() == 700


def test_remembered_choices_of_every_format_are_restored(qtbot, open_window, tmp_path):
    (tmp_path / "config/rigtune").mkdir(parents=True)
    shutil.copy(DATA / "window" / "format-1.ini", tmp_path / "config/rigtune/window.ini")
    window = open_window("tune", transport=Script())
    assert window.context.state.model.value.name == "/models/a, b.gguf"
    assert window.context.preferences.texts("hosts/local/recent") == ["/models/a, b.gguf"]
    assert window.page("tune").setup.form.arguments() == [
        *("--backend=both", "--goal=decode", "--workload=agent", "--budget=15m"),
        *("--llama-dir=/opt/old", "--llama-dir=/opt/new"),
    ]
    assert not open_window(transport=Script("rig")).context.state.model.value.name


def test_damaged_preferences_are_ignored(open_window, tmp_path):
    (tmp_path / "config/rigtune").mkdir(parents=True)
    junk = b"[window]\ntheme=a, b\ngeometry=zz\xff\n[tune]\nengine=steam\n[hosts\n\0"
    (tmp_path / "config/rigtune/window.ini").write_bytes(junk)
    window = open_window("tune", transport=Script())
    assert window.appearance.scheme == "system" and window.page("tune").setup.form.engine.current == "embedded"


def test_a_notification_keeps_a_name_as_text(qtbot, open_window, tmp_path, monkeypatch):
    (tmp_path / "notify-send").write_text(
        f'#!/bin/sh\nprintf "%s\\n" "$@" > {tmp_path}/a; mv {tmp_path}/a {tmp_path}/said'
    )
    (tmp_path / "notify-send").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    notify(open_window(transport=Script()), "Done", "-<img src=x>")
    qtbot.waitUntil((tmp_path / "said").exists, timeout=PATIENCE_MS)
    assert (tmp_path / "said").read_text().splitlines()[-3:] == ["--", "Done", "-&lt;img src=x&gt;"]


def luminance(colour):
    """As WCAG 2 defines it."""
    channels = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in QColor(colour).getRgbF()[:3]]
    return sum(weight * channel for weight, channel in zip((0.2126, 0.7152, 0.0722), channels, strict=True))


@pytest.mark.parametrize("colours", [DARK, LIGHT], ids=["dark", "light"])
def test_text_has_the_contrast_that_wcag_asks_for(colours):
    inks = [colours.text, colours.soft, colours.muted, colours.accent, colours.warning, colours.danger, *colours.nodes]
    pairs = [(ink, ground) for ink in inks for ground in (colours.window, colours.card, colours.raised)]
    for pair in [*pairs, (colours.on_accent, colours.accent)]:
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair
