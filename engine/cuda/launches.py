"""What the kernels and their caller agree on."""

from enum import IntEnum

WARP_LANES = 32
WARPS = 8  # in a block of a product
WORD_BYTES = 4
# A hit is one token's use of a cached expert. These are the places of its words, of which the weight is a float.
HIT_TOKEN = 0
HIT_SLOT = 1
HIT_WEIGHT = 2
HIT_WORDS = 3

SUM = "weighted_sum"  # stands where a product kernel has its weight type
# Every parameter takes 8 bytes: a pointer to the type named, a whole number, or a double.
PRODUCT_PARAMETERS = {
    # The bank, seen as each of four types.
    "bytes_": "*uint8",
    "halves": "*uint16",
    "words": "*uint32",
    "floats": "*float32",
    "numbers": "*float32",
    "table": "*uint32",
    "request": "*int32",
    "x": "*float32",  # the activations
    "out": "*float32",
    "hits": "int64",  # their offset in the request, in words
    "role": "int64",
    "first_slot": "int64",
    "slot_bytes": "int64",
    "matrix": "int64",  # its offset in a slot, in bytes
    "tile_bytes": "int64",
    "bias": "int64",  # likewise, or 0
    "columns": "int64",
    "x_columns": "int64",  # with their padding
    "activation": "int64",
    "limit": "float64",
}
SUM_PARAMETERS = {
    "request": "*int32",
    "weights": "*float32",
    "rows": "*float32",
    "out": "*float32",
    "firsts": "int64",  # the offset in the request of each token's first hit, in words
    "hits": "int64",
}


class Role(IntEnum):
    GATE = 0
    UP = 1  # multiplies the gate's result
    DOWN = 2  # reads a row for each hit, where the others read one for each token
