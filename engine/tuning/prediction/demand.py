"""What a model asks of a machine, layer by layer. It is small, so that it can be kept for a whole library."""

import math
import re
from collections import Counter, defaultdict

import msgspec

from rigtune.engine.architectures import build_plan
from rigtune.engine.base.errors import InputError
from rigtune.engine.base.settings import Settings
from rigtune.engine.model.file import ModelFile
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS, KV_FORMATS, chunk_count, state_bytes, window_chunks
from rigtune.engine.model.layouts import TILE_ROWS, repacked_bytes
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operations import Attention
from rigtune.engine.plan.tensor import Tensor
from rigtune.engine.runtime.memory.footprint import activation_bytes_per_token
from rigtune.engine.runtime.memory.pool_size import LEAST_CHECKPOINTS_PER_SEQUENCE, least_blocks
from rigtune.engine.tuning.llama.kv_cache import CacheOptions, Hyperparameters, Slots, cache_bytes_by_layer

_SPAN = 2**16  # positions, over which rounding is lost
_MAIN_SHARE = 0.05  # of the weights that a token reads
_ACTIVATION_BYTES_PER_COLUMN = 200  # of the model's width, where there is no plan to count them in


class Matrices(msgspec.Struct, frozen=True, array_like=True):
    """All of one weight type."""

    weight_type: str
    weights: int
    size_bytes: int  # in memory


class Layer(msgspec.Struct, frozen=True, omit_defaults=True):
    dense: tuple[Matrices, ...] = ()
    experts: tuple[Matrices, ...] = ()  # all of them, of which a token reads a few
    kv_values: int = 0  # read for each earlier position
    kv_heads: int = 0
    borrows_kv: bool = False
    attention_products: int = 0  # multiplications for each earlier position
    window: int = 0  # positions kept; 0 is all
    reach: int = 0  # positions attended to; 0 is all
    state_bytes: int = 0  # of a recurrence, for each sequence
    state_bytes_per_position: int = 0  # such as an indexer's keys

    @property
    def dense_bytes(self) -> int:
        return sum(matrices.size_bytes for matrices in self.dense)

    @property
    def expert_bytes(self) -> int:
        return sum(matrices.size_bytes for matrices in self.experts)

    def bytes_per_position(self, settings: Settings, on_gpus: bool) -> float:
        kv_format = KV_FORMATS[settings.gpu_kv_type if on_gpus else settings.kv_type]
        bytes_per_value = kv_format.value_tile_bytes / (TILE_ROWS * CHUNK_POSITIONS)
        return self.kv_values * bytes_per_value + kv_format.steps_bytes(2 * self.kv_heads)

    def kept_bytes(self, settings: Settings, on_gpus: bool) -> int:
        """The KV cache and recurrent state in the least pool that the engine accepts."""
        context = settings.context or 0
        sequences = settings.sequence_count
        checkpoints = LEAST_CHECKPOINTS_PER_SEQUENCE * sequences
        chunks = least_blocks(settings, context)
        if self.window and window_chunks(self.window, settings.batch) < chunk_count(context):
            chunks = sequences * window_chunks(self.window, settings.batch) + checkpoints * window_chunks(
                self.window, 0
            )
        positions = 0 if self.borrows_kv else chunks * CHUNK_POSITIONS
        cache_bytes = round(positions * self.bytes_per_position(settings, on_gpus))
        state_bytes = self.state_bytes + context * self.state_bytes_per_position
        return cache_bytes + (sequences + checkpoints) * state_bytes


class Demand(msgspec.Struct, frozen=True):
    kinds: list[Layer]  # most of a model's layers are alike
    order: list[int]  # each layer's kind
    output: Layer
    expert_share: float  # of the experts, that one token uses
    width: int
    trained_context: int
    activation_bytes_per_token: int
    unsupported_reason: str | None = None  # why only llama.cpp can run it

    def layers(self, start: int = 0, stop: int | None = None) -> list[tuple[Layer, int]]:
        """Each kind in a run of layers, and how many there are of it."""
        return [(self.kinds[kind], count) for kind, count in Counter(self.order[start:stop]).items()]

    @property
    def expert_bytes(self) -> int:
        return sum(count * layer.expert_bytes for layer, count in self.layers())

    @property
    def weight_bytes(self) -> int:
        dense_bytes = sum(count * layer.dense_bytes for layer, count in self.layers())
        return dense_bytes + self.expert_bytes + self.output.dense_bytes

    def active_weights(self) -> dict[str, float]:
        """How many of each type a token reads."""
        weights: dict[str, float] = defaultdict(float)
        for layer, count in [*self.layers(), (self.output, 1)]:
            for matrices in layer.dense:
                weights[matrices.weight_type] += count * matrices.weights
            for matrices in layer.experts:
                weights[matrices.weight_type] += count * matrices.weights * self.expert_share
        return weights

    def main_types(self) -> list[str]:
        """Those worth measuring, the commonest first."""
        weights = Counter(self.active_weights())
        least = _MAIN_SHARE * sum(weights.values())
        return [name for name, count in weights.most_common() if count >= least]


def demand_of(model: ModelFile) -> Demand:
    try:
        plan = build_plan(model)
    except InputError as error:
        return _from_names(model, str(error))
    return _from_plan(model, plan)


def _from_plan(model: ModelFile, plan: Plan) -> Demand:
    dense: dict[int | None, list[Tensor]] = defaultdict(list)
    experts: dict[int | None, list[Tensor]] = defaultdict(list)
    for product, matrix in plan.products():
        (experts if product.routing else dense)[product.layer].append(matrix)
    attentions = {each.layer: _attending(each) for each in plan.operations if isinstance(each, Attention)}
    states: Counter[int | None] = Counter()
    growths: Counter[int | None] = Counter()
    for operation in plan.operations:
        fixed_bytes = state_bytes(operation, context=0)
        states[operation.layer] += fixed_bytes
        growths[operation.layer] += (state_bytes(operation, _SPAN) - fixed_bytes) // _SPAN
    layers = [
        msgspec.structs.replace(
            attentions.get(layer, Layer()),
            dense=_by_type(dense[layer], repacked=True),
            experts=_by_type(experts[layer], repacked=True),
            state_bytes=states[layer],
            state_bytes_per_position=growths[layer],
        )
        for layer in sorted(layer for layer in dense if layer is not None)
    ]
    output = Layer(dense=_by_type(dense[None], repacked=True))
    return _assembled(model, layers, output, activation_bytes_per_token(plan), unsupported_reason=None)


def _attending(attention: Attention) -> Layer:
    head_columns = attention.key_columns + attention.value_columns
    sparsity = attention.sparsity
    return Layer(
        kv_values=attention.kv_heads * head_columns,
        kv_heads=attention.kv_heads,
        borrows_kv=not attention.stores,
        attention_products=attention.heads * head_columns,
        window=int(attention.window),
        reach=sparsity.blocks_kept * sparsity.block_positions if sparsity else int(attention.window),
    )


def _from_names(model: ModelFile, unsupported_reason: str) -> Demand:
    """For a model that only llama.cpp runs, by the names that its converter gives to tensors."""
    dense: dict[int | None, list[Tensor]] = defaultdict(list)
    experts: dict[int | None, list[Tensor]] = defaultdict(list)
    for name, tensor in model.tensors.items():
        serves_as_output = name == "token_embd.weight" and "output.weight" not in model.tensors
        if "token_embd" in name and not serves_as_output:  # only indexed, so it stays on disk
            continue
        block = re.match(r"blk\.(\d{1,4})\.", name)
        (experts if "_exps" in name else dense)[int(block[1]) if block else None].append(tensor)
    numbers = Hyperparameters(model)
    stored = 1 + max((layer for layer in (*dense, *experts) if layer is not None), default=-1)
    count = stored - max(0, numbers.get("nextn_predict_layers"))  # the others only draft tokens
    if count <= 0 or not any(tensor.size_bytes for tensor in model.tensors.values()):
        raise InputError(f"{model.paths[0]} has no layers of a language model. Choose the model's own file.")
    states = cache_bytes_by_layer(model, stored, CacheOptions(context=0, slots=Slots(1)))
    layers = [
        msgspec.structs.replace(
            _attending_by_keys(model, numbers, layer),
            dense=_by_type(dense[layer], repacked=False),
            experts=_by_type(experts[layer], repacked=False),
            state_bytes=max(0, states[layer]),
        )
        for layer in range(count)
    ]
    output = Layer(dense=_by_type(dense[None], repacked=False))
    activation_bytes = _ACTIVATION_BYTES_PER_COLUMN * max(0, numbers.get("embedding_length"))
    return _assembled(model, layers, output, activation_bytes, unsupported_reason)


def _attending_by_keys(model: ModelFile, numbers: Hyperparameters, layer: int) -> Layer:
    heads = numbers.get("attention.head_count", layer=layer)
    kv_heads = numbers.get("attention.head_count_kv", heads, layer)
    if f"blk.{layer}.attn_output.weight" not in model.tensors or min(heads, kv_heads) <= 0:
        return Layer()
    keys = max(0, numbers.columns("key", layer))
    values = max(0, numbers.columns("value", layer))
    is_latent = numbers.get("attention.key_length_mla")  # it reads its values from its keys
    window = max(0, int(numbers.window(layer)))
    return Layer(
        kv_values=keys if is_latent else keys + values,
        borrows_kv=layer >= numbers.get("block_count", layer + 1) - numbers.get("attention.shared_kv_layers"),
        attention_products=(keys + values) // kv_heads * heads,
        window=window,
        reach=window,
    )


def _by_type(tensors: list[Tensor], repacked: bool) -> tuple[Matrices, ...]:
    weights: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for tensor in tensors:
        weights[tensor.type] += math.prod(tensor.shape)
        sizes[tensor.type] += repacked_bytes(tensor) if repacked else tensor.size_bytes
    return tuple(Matrices(name, weights[name], sizes[name]) for name in sorted(weights))


def _assembled(
    model: ModelFile, layers: list[Layer], output: Layer, activation_bytes: int, unsupported_reason: str | None
) -> Demand:
    numbers = Hyperparameters(model)
    experts = numbers.get("expert_count")
    used = numbers.get("expert_used_count")
    kinds = {layer: index for index, layer in enumerate(dict.fromkeys(layers))}
    return Demand(
        kinds=list(kinds),
        order=[kinds[layer] for layer in layers],
        output=output,
        expert_share=used / experts if 0 < used <= experts else 1.0,
        width=max(0, int(numbers.get("embedding_length"))),
        trained_context=max(0, int(numbers.get("context_length"))),
        activation_bytes_per_token=activation_bytes,
        unsupported_reason=unsupported_reason,
    )
