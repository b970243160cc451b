"""The shape of the KV cache, and of what other operations keep between tokens."""

from dataclasses import dataclass

from rigtune.engine.base.units import ceil_div, round_up
from rigtune.engine.model.layouts import LAYOUTS, SUB_BLOCK_COLUMNS, TILE_ROWS, CodeLayout
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operations import Attention, Convolve, DeltaRule, EmbedNgrams, Index, Operation

CHUNK_POSITIONS = 128
KV_SPLITS = 32  # chunk n belongs to split n % KV_SPLITS at every depth, so a split can stay on one node
UNDOABLE_POSITIONS = 16  # a sliding window keeps so many more than it sees, so that a draft can be taken back


@dataclass(frozen=True)
class KvFormat:
    """How one KV head's chunk lies: tiles whose rows are positions' keys, then tiles whose columns are their values.

    In Q8_0, every 32 columns of a key or a value share a scale, so that no position's codes depend on another's. The 32
    scales at the head of a value tile's block are therefore those of its columns, and not of its rows.

    I16 has F16's tiles, with a 32-bit word for every two columns. Each key and each value has a step, a float32 by
    which its codes are multiplied. A key tile begins with its 32 steps, and the values with all of theirs.
    """

    weight_type: str  # whose tiles are as large
    has_steps: bool = False

    @property
    def is_quantised(self) -> bool:
        return isinstance(LAYOUTS[self.weight_type], CodeLayout)

    def key_columns(self, attention: Attention) -> int:
        """Of its tiles. Those past the head's own hold zeros."""
        if self.is_quantised:
            return round_up(attention.key_columns, SUB_BLOCK_COLUMNS)
        return round_up(attention.key_columns, 2) if self.has_steps else attention.key_columns

    def steps_bytes(self, positions: int) -> int:
        return 4 * positions if self.has_steps else 0

    def key_tile_bytes(self, attention: Attention) -> int:
        return self.steps_bytes(TILE_ROWS) + LAYOUTS[self.weight_type].tile_bytes(self.key_columns(attention))

    def values_offset_bytes(self, attention: Attention) -> int:
        """To their first tile."""
        return CHUNK_POSITIONS // TILE_ROWS * self.key_tile_bytes(attention) + self.steps_bytes(CHUNK_POSITIONS)

    @property
    def value_tile_bytes(self) -> int:
        return LAYOUTS[self.weight_type].tile_bytes(CHUNK_POSITIONS)

    def chunk_bytes(self, attention: Attention) -> int:
        value_tiles = ceil_div(attention.value_columns, TILE_ROWS)
        return self.values_offset_bytes(attention) + value_tiles * self.value_tile_bytes

    @property
    def square_bytes(self) -> int:
        """Of 32 positions by 32 columns, which is how a GPU holds both keys and values."""
        return LAYOUTS[self.weight_type].tile_bytes(SUB_BLOCK_COLUMNS)

    def gpu_chunk_bytes(self, attention: Attention) -> int:
        squares = ceil_div(attention.key_columns, TILE_ROWS) + ceil_div(attention.value_columns, TILE_ROWS)
        return CHUNK_POSITIONS // TILE_ROWS * squares * self.square_bytes


F16 = KvFormat("F16")
Q8_0 = KvFormat("Q8_0")
I16 = KvFormat("F16", has_steps=True)  # an x86 instruction multiplies twice as many of these as floats
KEY_STEPS_BYTES = I16.steps_bytes(TILE_ROWS)
VALUE_STEPS_BYTES = I16.steps_bytes(CHUNK_POSITIONS)
KV_FORMATS = {"auto": I16, "f16": F16, "q8_0": Q8_0}  # by the setting
GPU_KV_TYPES = ("f16", "q8_0")


def chunk_count(context: int) -> int:
    return ceil_div(context, CHUNK_POSITIONS)


def window_chunks(window: int, batch: int) -> int:
    """The most that a sliding window holds while a batch is added to it."""
    return chunk_count(UNDOABLE_POSITIONS + window + batch) + 1


def chunks_held(attention: Attention, context: int, batch: int) -> int:
    if not attention.window:
        return chunk_count(context)
    return min(chunk_count(context), window_chunks(attention.window, batch))


def raw_key_bytes(index: Index, context: int) -> int:
    return 4 * context * round_up(index.key.columns, TILE_ROWS)


def state_bytes(operation: Operation, context: int) -> int:
    """The kernel of each says what its state holds."""
    match operation:
        case Convolve():
            rows = (operation.filter.columns - 1) * operation.dilation
            return 4 * rows * round_up(operation.source.columns, TILE_ROWS)
        case DeltaRule():
            return 4 * operation.heads * operation.head_columns**2
        case EmbedNgrams():
            return 8 * context
        case Index():
            blocks = round_up(ceil_div(context, operation.sparsity.block_positions), TILE_ROWS)
            return raw_key_bytes(operation, context) + 2 * blocks * operation.key.columns
    return 0


def state_spans(operation: Operation, context: int, length: int) -> list[range]:
    """The bytes of a state that a sequence of so many tokens needs, in order to go on."""
    match operation:
        case EmbedNgrams():
            return [range(8 * max(0, length - len(operation.multipliers)), 8 * length)]
        case Index():
            whole_blocks = length // operation.sparsity.block_positions
            unfinished_block = whole_blocks * operation.sparsity.block_positions
            raw_keys = range(raw_key_bytes(operation, unfinished_block), raw_key_bytes(operation, length))
            first = raw_key_bytes(operation, context)
            return [raw_keys, range(first, first + 2 * round_up(whole_blocks, TILE_ROWS) * operation.key.columns)]
    return [range(state_bytes(operation, context))]


def kv_bytes(plan: Plan, context: int, batch: int, kv_format: KvFormat = F16) -> int:
    """All that one sequence keeps."""
    total = sum(state_bytes(operation, context) for operation in plan.operations)
    for attention in plan.attentions:
        total += chunks_held(attention, context, batch) * attention.kv_heads * kv_format.chunk_bytes(attention)
    return total
