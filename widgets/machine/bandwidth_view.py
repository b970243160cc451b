"""The node-to-node matrix, above the curve of bandwidth against threads."""

from PySide6.QtWidgets import QWidget

from rigtune.engine.telemetry.overview.advice import measuring_seconds
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.engine.telemetry.readings import Bandwidth, Cell
from rigtune.widgets.charts.line_chart import LineChart, Plot, Point, Series
from rigtune.widgets.parts.layouts import column
from rigtune.widgets.parts.text import label, paragraph
from rigtune.widgets.tables.row_table import RowTable
from rigtune.widgets.theme import theme

_MOST_WORDY_COLUMNS = 3


class BandwidthView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.summary = paragraph()
        self.matrix = RowTable("Bandwidth and latency from each node to each node")
        self.curve = LineChart("Bandwidth by threads")
        self._shown: object = None
        heading = label("GB/s by threads", "strong")
        self.setLayout(column(self.summary, (self.matrix, 1), heading, (self.curve, 1), spacing=theme.space.gap))

    def show_scene(self, scene: Scene) -> None:
        bandwidth = scene.bandwidth
        if (scene.topology, bandwidth) == self._shown:
            return
        self._shown = (scene.topology, bandwidth)
        self._fill_matrix(scene)
        self.curve.show_plot(_curve_of(bandwidth) if bandwidth else Plot(empty_text="Not measured"))
        if bandwidth:
            origin = {"live": "Measured", "synthetic": "Synthetic, as if measured"}.get(
                scene.origin, "Replayed, measured"
            )
            self.summary.setText(f"{origin} on {bandwidth.measured_at[:10]}: {bandwidth.describe()}")
        elif scene.origin == "live":
            self.summary.setText(f"Measuring takes about {measuring_seconds(scene)} s.")
        else:
            self.summary.setText("That machine was not measured, and cannot be from here.")

    def _fill_matrix(self, scene: Scene) -> None:
        allowed = set(scene.topology.allowed_cpus)
        cpu_nodes = [node.id for node in scene.topology.nodes if allowed.intersection(node.cpus)]
        memory_nodes = scene.topology.allowed_memory_nodes
        cells = {
            (cell.cpu_node, cell.memory_node): cell for cell in (scene.bandwidth.matrix if scene.bandwidth else ())
        }
        is_wordy = len(memory_nodes) <= _MOST_WORDY_COLUMNS
        headings = ["Threads on", *(f"Memory of node {node}" for node in memory_nodes)]
        if not is_wordy:
            headings = ["GB/s, ns", *(f"Memory {node}" for node in memory_nodes)]
        rows = [
            [f"Node {node}", *(_text_of(cells.get((node, other)), is_wordy) for other in memory_nodes)]
            for node in cpu_nodes
        ]
        self.matrix.fill(headings, rows)
        self.matrix.setMaximumHeight((len(rows) + 2) * self.matrix.verticalHeader().defaultSectionSize())


def _text_of(cell: Cell | None, is_wordy: bool) -> str:
    if not cell or not cell.bytes_per_second:
        return cell.source if cell else "not measured"
    figures = [f"{cell.bytes_per_second / 1e9:.1f}{' GB/s' if is_wordy else ''}"]
    if cell.latency_ns is not None:
        figures.append(f"{cell.latency_ns:.0f}{' ns' if is_wordy else ''}")
    return ", ".join(figures)


def _curve_of(bandwidth: Bandwidth) -> Plot:
    rates = {point.threads: point.bytes_per_second / 1e9 for point in bandwidth.thread_curve}
    points = [Point(threads, rate, tip=f"{rate:.1f} GB/s with {threads}") for threads, rate in rates.items()]
    ticks: list[tuple[float, str]] = [(threads, str(threads)) for threads in rates]
    return Plot([Series(points)], (0, max(rates, default=1)), ticks, empty_text="Not measured")
