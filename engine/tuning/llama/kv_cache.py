"""The KV cache and recurrent state that a llama-server allocates for each layer, from the model's header alone."""

from dataclasses import dataclass

from rigtune.engine.base.units import round_up
from rigtune.engine.model.file import ModelFile
from rigtune.engine.model.header import Array
from rigtune.engine.tuning.llama.command import LlamaCommand

_CELL_PADDING = 256  # a cache's length is a multiple of this
_AUTOMATIC_SLOTS = 4
_FLOAT_BYTES = 4
_BYTES_PER_VALUE = {
    "f32": 4.0,
    "q8_0": 34 / 32,
    "q6_0": 26 / 32,
    "q5_1": 24 / 32,
    "q5_0": 22 / 32,
    "q4_1": 20 / 32,
    "q4_0": 18 / 32,
    "iq4_nl": 18 / 32,
}


@dataclass(frozen=True)
class _WindowPattern:
    """One layer in every `period` attends to the whole context, and the others to a sliding window."""

    period: int
    full_layer_first: bool = False
    default_window: int = 0


# What llama.cpp assumes where the file does not list the layers. Other architectures ignore a stated window.
_WINDOW_PATTERNS = {
    "afmoe": _WindowPattern(4),
    "cohere2": _WindowPattern(4),
    "cohere2moe": _WindowPattern(4, full_layer_first=True),
    "exaone-moe": _WindowPattern(4, default_window=128),
    "exaone4": _WindowPattern(4),
    "gemma2": _WindowPattern(2, default_window=4096),
    "gemma3": _WindowPattern(6),
    "gemma3n": _WindowPattern(5),
    "gpt-oss": _WindowPattern(2),
    "laguna": _WindowPattern(4, full_layer_first=True),
    "llama4": _WindowPattern(4, default_window=8192),
    "mellum": _WindowPattern(4),
    "olmo2": _WindowPattern(4),
    "plamo3": _WindowPattern(8),
    "smallthinker": _WindowPattern(4, full_layer_first=True),
}


@dataclass(frozen=True)
class Slots:
    """The conversations that a server holds at once."""

    count: int = _AUTOMATIC_SLOTS
    unified: bool = True  # they draw on one cache, instead of each owning an equal part

    @classmethod
    def of(cls, command: LlamaCommand) -> "Slots":
        count = command.value_of("--parallel", "-np") or ""
        if not count.isdecimal():  # left out, or -1
            return cls()
        unified = command.value_of("--kv-unified", "-kvu", "--no-kv-unified", "-no-kvu") in ("--kv-unified", "-kvu")
        return cls(max(1, int(count)), unified)

    def context_of_each(self, context: int) -> int:
        return context if self.unified else context // self.count


@dataclass(frozen=True)
class CacheOptions:
    context: int  # of all slots together
    slots: Slots = Slots()
    micro_batch: int = 512
    key_type: str = "f16"
    value_type: str = "f16"
    full_windows: bool = False  # a sliding window's layer keeps the whole context too
    flash_attention: bool = True

    def cells(self, window: int) -> int:
        """The positions that a layer holds, over all slots. A window of 0 is the whole context."""
        cells = round_up(self.slots.context_of_each(round_up(self.context, _CELL_PADDING)), _CELL_PADDING)
        sharers = self.slots.count if self.slots.unified else 1
        if window and not self.full_windows:
            cells = min(cells, round_up(window * sharers + self.micro_batch, _CELL_PADDING))
        return cells * self.slots.count // sharers


class Hyperparameters:
    """An architecture's numbers, each either one for the model or an array with one for each layer."""

    def __init__(self, model: ModelFile) -> None:
        self._model = model
        self._arrays: dict[str, list[object]] = {}

    def get(self, key: str, default: int = 0, layer: int = 0) -> int:
        value = self._model.metadata.get(f"{self._model.architecture}.{key}")
        if isinstance(value, Array):
            if key not in self._arrays:
                self._arrays[key] = value.read()
            value = self._arrays[key][layer] if layer < value.length else None
        return value if isinstance(value, int) else default

    def is_by_layer(self, key: str) -> bool:
        return isinstance(self._model.metadata.get(f"{self._model.architecture}.{key}"), Array)

    def window(self, layer: int) -> int:
        """The positions that this layer attends to, or 0 for all of them."""
        pattern = _WINDOW_PATTERNS.get(self._model.architecture)
        window = self.get("attention.sliding_window", pattern.default_window if pattern else 0)
        if self.is_by_layer("attention.sliding_window_pattern"):
            return window if self.get("attention.sliding_window_pattern", layer=layer) else 0
        if pattern is None:
            return 0
        period = self.get("attention.sliding_window_pattern", pattern.period)
        full_layer = 0 if pattern.full_layer_first else period - 1
        return 0 if period > 0 and layer % period == full_layer else window

    def columns(self, kind: str, layer: int) -> int:
        """The values that a position keeps of its `key` or its `value`, over all KV heads."""
        heads = self.get("attention.head_count", layer=layer)
        length = self.get(f"attention.{kind}_length", self.get("embedding_length") // max(1, heads))
        if self.window(layer):
            length = self.get(f"attention.{kind}_length_swa", length)
        return length * self.get("attention.head_count_kv", heads, layer)


def cache_bytes_by_layer(model: ModelFile, layer_count: int, options: CacheOptions) -> list[int]:
    numbers = Hyperparameters(model)
    # The last layers may only predict further tokens, or read the caches of earlier layers.
    owners = layer_count - numbers.get("nextn_predict_layers") - numbers.get("attention.shared_kv_layers")
    widest_values = max(numbers.columns("value", layer) for layer in range(layer_count))

    def attention_bytes(layer: int) -> int:
        keys = numbers.columns("key", layer)
        if f"blk.{layer}.indexer.k_proj.weight" in model.tensors:
            keys += 2 * numbers.get("attention.indexer.key_length")  # a key, and its block's pooled key
        elif f"blk.{layer}.indexer.attn_k.weight" in model.tensors:
            keys += numbers.get("attention.indexer.key_length")
        if numbers.get("attention.key_length_mla"):
            values = 0  # latent attention reads its values from the keys
        elif options.flash_attention:
            values = numbers.columns("value", layer)
        else:
            values = widest_values  # transposed values are padded to the widest layer's
        cell_bytes = keys * _BYTES_PER_VALUE.get(options.key_type, 2.0)
        cell_bytes += values * _BYTES_PER_VALUE.get(options.value_type, 2.0)
        return round(cell_bytes * options.cells(numbers.window(layer)))

    sizes = [0] * layer_count
    for layer in range(min(owners, layer_count)):
        if f"blk.{layer}.attn_output.weight" in model.tensors:
            sizes[layer] += attention_bytes(layer)
        sizes[layer] += options.slots.count * _FLOAT_BYTES * _state_values(model, numbers, layer)
    return sizes


def _state_values(model: ModelFile, numbers: Hyperparameters, layer: int) -> int:
    """What a recurrent layer keeps for one slot, whatever the context: its state, and its convolution's past inputs."""
    values = 0
    if f"blk.{layer}.ssm_conv1d.weight" in model.tensors:
        inner = numbers.get("ssm.inner_size")
        state = numbers.get("ssm.state_size")
        channels = inner + 2 * numbers.get("ssm.group_count") * state
        values += inner * state + (numbers.get("ssm.conv_kernel", 1) - 1) * channels
    if f"blk.{layer}.ple_conv1d.weight" in model.tensors:
        channels = numbers.get("hyper_connection.count", 1) * numbers.get("embedding_length")
        values += (numbers.get("ple.conv_kernel", 1) - 1) * numbers.get("ple.ngram_size") * channels
    return values
