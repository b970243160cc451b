"""The Table view: every figure now, and its range so far."""

from rigtune.engine.telemetry.monitor.series import PANELS, Figure, Series, Tallies, Tally, format_value
from rigtune.widgets.tables.row_table import Cell, RowTable, figure

_HEADINGS = ("Subject", "Figure", "Now", "Minimum", "Maximum", "Average", "Unit", "Source")


class FigureTable(RowTable):
    def __init__(self) -> None:
        super().__init__("Every figure")

    def show_figures(self, now: list[Figure], tallies: Tallies) -> None:
        values = {each.series: each.value for each in now}

        def cells_of(item: tuple[Series, Tally]) -> list[Cell | str]:
            series, tally = item
            numbers = (values.get(series), tally.least, tally.most, tally.total / tally.count)
            figures = [figure(number, format_value) for number in numbers]
            return [
                Cell(PANELS[series.panel], tone="muted"),
                series.name,
                *figures,
                series.unit,
                Cell(tally.source, tone="muted"),
            ]

        self.refill(_HEADINGS, [item for panel in PANELS for item in tallies.of_panel(panel)], cells_of)
