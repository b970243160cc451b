"""What the kernels and their caller agree on."""

from enum import IntEnum

WARPS = 8
SUM = "weighted_sum"  # stands where a product kernel has its weight type
# Every parameter takes 8 bytes: a pointer to the type named, a whole number, or a double.
PRODUCT_PARAMETERS = {
    **{"bytes_": "*uint8", "halves": "*uint16", "words": "*uint32", "floats": "*float32", "numbers": "*float32"},
    **{"table": "*uint32", "request": "*int32", "x": "*float32", "out": "*float32"},
    **dict.fromkeys(("hits", "role", "first_slot", "slot_bytes", "matrix", "tile_bytes", "bias"), "int64"),
    **{"columns": "int64", "x_columns": "int64", "activation": "int64", "limit": "float64"},
}
SUM_PARAMETERS = {"request": "*int32", "weights": "*float32", "rows": "*float32", "out": "*float32"}
SUM_PARAMETERS |= {"firsts": "int64", "hits": "int64"}


class Role(IntEnum):
    GATE = 0
    UP = 1  # multiplies the gate's result
    DOWN = 2  # reads a row for each hit, where the others read one for each token
