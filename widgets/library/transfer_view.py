"""One download: a bar with a part for each shard, its speed, and the disk that will be left."""

from itertools import accumulate

from PySide6.QtCore import QRectF
from PySide6.QtWidgets import QWidget

from rigtune.engine.library.naming import name_and_quant
from rigtune.engine.model.unfinished import Transfer
from rigtune.widgets.charts.canvas import Canvas, Painted
from rigtune.widgets.library.wording import short_size
from rigtune.widgets.parts.buttons import button
from rigtune.widgets.parts.layouts import Rule, column, row
from rigtune.widgets.parts.text import ElidedLabel, label, paragraph, plain_tooltip
from rigtune.widgets.theme import theme

_SHARD_GAP = 2


class TransferView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.title = ElidedLabel(style="strong")
        self.pause_button = button("Pause", kind="icon", icon="pause-fill")
        self.resume_button = button("Resume", kind="icon", icon="play-fill")
        self.discard_button = button("Discard what was downloaded", kind="icon", icon="x")
        self.amount = label(style="small_strong", tabular=True)
        self.problem = paragraph(style="small", tone="warning")
        self._bar = _ShardBar()
        self._shard = ElidedLabel(style="small", tone="muted")
        self._pace = label(style="small", tone="soft", tabular=True)
        self._disk = ElidedLabel(style="small", tone="muted")
        content = column(
            row((self.title, 1), self.pause_button, self.resume_button, self.discard_button, spacing=6),
            self._bar,
            row(self.amount, (self._shard, 1), self._pace, spacing=6),
            self._disk,
            self.problem,
            spacing=6,
        )
        content.setContentsMargins(theme.space.padding, 0, theme.space.padding, 0)
        self.setLayout(column(Rule(), content))

    def show_transfer(self, transfer: Transfer, is_running: bool, bytes_per_second: float | None, error: str) -> None:
        name, quant = name_and_quant(transfer.name.rpartition("/")[2])
        self.title.setText(f"{'Downloading' if is_running else 'Paused:'} {quant} {name}".replace("  ", " "))
        self.title.setToolTip(plain_tooltip(transfer.name))
        self.pause_button.setVisible(is_running)
        self.resume_button.setVisible(not is_running)
        self._bar.transfer = transfer
        self._bar.update()
        done = short_size(transfer.done_bytes) if transfer.done_bytes else "0"
        self.amount.setText(f"{done} of {short_size(transfer.total_bytes)}")
        ends = list(accumulate(transfer.shard_bytes))
        shard = 1 + sum(end <= transfer.done_bytes for end in ends[:-1])
        self._shard.setText(f"shard {shard} of {len(ends)}" if len(ends) > 1 else "")
        self._pace.setText(_pace(transfer, bytes_per_second) if bytes_per_second else "")
        self._disk.setText(f"{short_size(transfer.disk_left_bytes or 0)} will be left on this disk")
        self._disk.setVisible(is_running and transfer.disk_left_bytes is not None)
        self.problem.setText(error)
        self.problem.setVisible(bool(error))


def _pace(transfer: Transfer, bytes_per_second: float) -> str:
    minutes = (transfer.total_bytes - transfer.done_bytes) / bytes_per_second / 60
    left = f"{minutes / 60:.1f} h" if minutes >= 100 else f"{max(1, round(minutes))} min"
    return f"{bytes_per_second / 1e6:.{0 if bytes_per_second >= 1e7 else 1}f} MB/s · {left}"


class _ShardBar(Painted):
    def __init__(self) -> None:
        super().__init__("Progress of the download")
        self.transfer: Transfer | None = None
        self.setFixedHeight(8)

    def draw(self, canvas: Canvas) -> None:
        if not self.transfer:
            return
        scale = (self.width() + _SHARD_GAP) / max(1, self.transfer.total_bytes)
        start_bytes = 0
        for size_bytes in self.transfer.shard_bytes:
            part = QRectF(start_bytes * scale, 0, max(1, size_bytes * scale - _SHARD_GAP), self.height())
            canvas.bar(part, theme.colours.track, radius=2)
            if self.transfer.done_bytes > start_bytes:
                part.setWidth(min(part.width(), (self.transfer.done_bytes - start_bytes) * scale))
                canvas.bar(part, theme.colours.accent, radius=2)
            start_bytes += size_bytes
