"""What is read off the machine, as plain data that needs no kernel to read."""

import msgspec


class Cell(msgspec.Struct):
    cpu_node: int | None
    memory_node: int
    bytes_per_second: float | None
    source: str = "measured"


class Bandwidth(msgspec.Struct):
    matrix: list[Cell]
    total_bytes_per_second: float
    threads: int
