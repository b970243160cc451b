"""Says that the page does not show this machine, and plays a recording."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QHideEvent, QMouseEvent, QShowEvent
from PySide6.QtWidgets import QComboBox, QSlider, QStyle

from rigtune.app.state.rig import Replay
from rigtune.engine.telemetry.monitor.series import clock
from rigtune.widgets.parts.badges import Badge
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.cards import Card
from rigtune.widgets.parts.layouts import holder, row
from rigtune.widgets.parts.text import ElidedLabel, label, plain_tooltip
from rigtune.widgets.theme import theme

_SPEEDS = (1, 4, 16, 60)
_MOST_DRAWINGS_PER_SECOND = 4


class _SeekBar(QSlider):
    """Jumps to where it is pressed, as a player's does. Qt's own would move by a page."""

    def mousePressEvent(self, event: QMouseEvent) -> None:
        position = round(event.position().x())
        self.setValue(QStyle.sliderValueFromPosition(self.minimum(), self.maximum(), position, self.width()))
        super().mousePressEvent(event)


class ReplayBar(Card):
    moved = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.badge = Badge(tone="warning")
        self.name = ElidedLabel(style="small", tone="soft")
        self.play_button = button("", self.toggle, "flat")
        self.slider = _SeekBar(Qt.Orientation.Horizontal)
        self.time = label(style="small", tone="soft", tabular=True)
        self.speed = QComboBox()
        self.close_button = button("Back to my rig", None, "flat", icon="x")
        self._replay: Replay | None = None
        self._is_playing = False
        self._timer = QTimer(self)
        self.slider.setAccessibleName("Time in the recording")
        self.slider.setPageStep(30)
        self.speed.setAccessibleName("Speed")
        for speed in _SPEEDS:
            self.speed.addItem(f"{speed}\N{MULTIPLICATION SIGN}", speed)
        self.speed.setProperty("compact", True)
        self._controls = holder(row(self.play_button, (self.slider, 1), self.time, self.speed))
        self.body.setContentsMargins(6, 3, 6, 3)
        self.body.addLayout(
            row(self.badge, (self.name, 2), (self._controls, 3), self.close_button, spacing=theme.space.gap)
        )
        self._timer.timeout.connect(self._advance)
        self.slider.valueChanged.connect(self._seek)
        self.speed.currentIndexChanged.connect(self._pace)
        self.hide()

    @property
    def is_playing(self) -> bool:
        return self._is_playing

    def show_replay(self, replay: Replay) -> None:
        recording = replay.recording
        self._replay = None  # or the slider's new range would move it
        self.slider.setRange(0, round(recording.seconds))
        self.slider.setValue(round(replay.seconds))
        self._replay = replay
        if recording.header.synthetic:
            self._show("Synthetic replay", "A made-up rig: nothing was measured.")
        else:
            self._show("Replay, cut off" if recording.is_cut_off else "Replay", replay.name)
        self.name.setToolTip(plain_tooltip(recording.describe()))
        self._show_time(replay)
        self.play(True)

    def show_capture(self) -> None:
        self._replay = None
        self._show("Capture", "Replayed from another machine's files. The other pages work on the one that you sit at.")
        self.play(False)

    def put_away(self) -> None:
        self._replay = None
        self.play(False)
        self.hide()

    def toggle(self) -> None:
        if not self._is_playing and self.slider.value() == self.slider.maximum():
            self.slider.setValue(0)
        self.play(not self._is_playing)

    def play(self, is_playing: bool) -> None:
        self._is_playing = is_playing
        name = "Pause" if is_playing else "Play"
        self.play_button.setIcon(theme.icon(f"{name.lower()}-fill", "text"))
        self.play_button.setAccessibleName(name)
        self.play_button.setToolTip(f"{name} (Ctrl+Space)")
        self._pace()

    def showEvent(self, event: QShowEvent) -> None:
        self._pace()

    def hideEvent(self, event: QHideEvent) -> None:
        self._timer.stop()

    def _show(self, kind: str, name: str) -> None:
        self.badge.show_text(kind, "warning", "film-strip")
        self.name.setText(name)
        self._controls.setVisible(self._replay is not None)
        self.show()

    def _pace(self) -> None:
        self._timer.stop()
        if self._is_playing and self.isVisible():
            self._timer.start(1000 // min(self.speed.currentData(), _MOST_DRAWINGS_PER_SECOND))

    def _advance(self) -> None:
        if not self.slider.isSliderDown():
            self.slider.setValue(self.slider.value() + max(1, self.speed.currentData() // _MOST_DRAWINGS_PER_SECOND))
        if self.slider.value() == self.slider.maximum():
            self.play(False)

    def _seek(self, seconds: int) -> None:
        if self._replay:
            self._replay.seconds = seconds + 0.5  # samples are a little more or less than a second apart
            self._show_time(self._replay)
            self.moved.emit()

    def _show_time(self, replay: Replay) -> None:
        self.time.setText(f"{clock(self.slider.value())} / {clock(replay.recording.seconds)}")
