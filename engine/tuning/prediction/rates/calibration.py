"""Measures the embedded engine's rates, in about a second for each weight type, on models whose weights are all zero.

A kernel takes as long whatever its weights hold, and a file of zeros is a hole that costs no disk.
"""

import math
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from rigtune.engine.base.events import Event, Report, ignore
from rigtune.engine.base.phase import Phase
from rigtune.engine.base.settings import Settings
from rigtune.engine.base.units import ceil_div
from rigtune.engine.kernels.library import CompileProgress
from rigtune.engine.machine.sysfs import LIVE_ROOT
from rigtune.engine.machine.topology import Topology
from rigtune.engine.measuring.bench import Bench
from rigtune.engine.measuring.speeds import StepCost, Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.model.tensor_types import TYPES_BY_NAME
from rigtune.engine.plan.tensor import Tensor
from rigtune.engine.runtime.runner import Runner
from rigtune.engine.telemetry.sources.cpus import OtherWork
from rigtune.engine.tuning.prediction.rates.cards import Card
from rigtune.engine.tuning.prediction.rates.known import CardRates, LayerRates, ProductRates

_CACHE_MULTIPLE = 8  # the weights are this many times the L3 caches, so that they come from memory
_LEAST_BYTES = 256 * 2**20
_HEAD_COLUMNS = 128
_HEADS_PER_KV_HEAD = 4
_VOCABULARY = 512
_ROUNDS = 7
_CORES_OF_A_LARGE_MACHINE = 16  # it runs wider models, and narrow matrices would leave its threads without tasks
_SHALLOW = Workload(prompt_tokens=128, decode_tokens=12)
_DEEP = Workload(prompt_tokens=128, decode_tokens=16, depth=2048)
_CARD_WIDTH = 2048
_CARD_LAYERS = 16
_ON_A_CARD = Workload(prompt_tokens=512, decode_tokens=32)
_EVERY_CORE = Settings(placement="row-split", gpus="none")


@dataclass(frozen=True)
class _Shape:
    weight_type: str
    width: int
    hidden: int
    layers: int = 1

    @property
    def heads(self) -> int:
        return self.width // _HEAD_COLUMNS

    def layer_matrices(self) -> dict[str, tuple[int, int]]:
        kv_columns = self.width // _HEADS_PER_KV_HEAD
        return {
            "attn_q": (self.width, self.width),
            "attn_k": (self.width, kv_columns),
            "attn_v": (self.width, kv_columns),
            "attn_output": (self.width, self.width),
            "ffn_gate": (self.width, self.hidden),
            "ffn_up": (self.width, self.hidden),
            "ffn_down": (self.hidden, self.width),
        }

    @property
    def layer_weights(self) -> int:
        return sum(map(math.prod, self.layer_matrices().values()))

    @property
    def layer_bytes(self) -> int:
        return sum(_size_bytes(self.weight_type, dimensions) for dimensions in self.layer_matrices().values())

    def filling(self, size_bytes: int) -> "_Shape":
        return replace(self, layers=ceil_div(size_bytes, self.layer_bytes))


@dataclass(frozen=True)
class _Seconds:
    """For a token."""

    products: float
    attention: float
    rest: float  # of the steps
    outside: float  # of any step: handing the batch over
    weight_bytes: int


def measure_products(weight_type: str, topology: Topology, report: Report) -> ProductRates:
    shape = _beyond_the_caches(weight_type, topology)
    with _loaded(shape, _EVERY_CORE, topology, report) as runner:
        others = OtherWork(LIVE_ROOT)
        seconds = _timed(runner, _SHALLOW)
        other_cpus = others.busy_cpus()
        threads = len(runner.arrangement.decode)
    one_cache_bytes = max((domain.size_bytes or 0 for domain in topology.l3_domains), default=0)
    shape_for_one = shape.filling(max(_LEAST_BYTES, _CACHE_MULTIPLE * one_cache_bytes))
    with _loaded(shape_for_one, replace(_EVERY_CORE, threads=1), topology, report) as runner:
        alone = _timed(runner, Workload(prompt_tokens=0, decode_tokens=2))[Phase.DECODE]

    decode = seconds[Phase.DECODE]
    batch_seconds = _SHALLOW.prompt_tokens * seconds[Phase.PROMPT].products
    # The first token of a batch pays for reading the weights. Noise may not make the others free.
    further_seconds = max(batch_seconds - decode.products, batch_seconds / 2) / (_SHALLOW.prompt_tokens - 1)
    # A prompt passes through only the queries, keys and values of the last layer.
    prompt_weights = (shape.layers - 1) * shape.layer_weights + shape.width**2 * 3 // 2
    return ProductRates(
        weight_type=weight_type,
        threads=threads,
        other_cpus=other_cpus,
        bytes_per_second=decode.weight_bytes / decode.products,
        one_thread_bytes_per_second=alone.weight_bytes / alone.products,
        products_per_second=prompt_weights / further_seconds,
    )


def measure_layer(weight_type: str, topology: Topology, report: Report) -> LayerRates:
    """The weight type matters only in that its kernels are compiled already."""
    shape = _beyond_the_caches(weight_type, topology)  # so that each step finds its code and rows as cold as in a model
    thin = replace(shape, hidden=256, layers=4)  # quick to fill to a depth
    others = OtherWork(LIVE_ROOT)
    with _loaded(shape, _EVERY_CORE, topology, report) as runner:
        shallow = _timed(runner, _SHALLOW)
        threads = len(runner.arrangement.decode)
    with _loaded(thin, _EVERY_CORE, topology, report) as runner:
        deep = _timed(runner, _DEEP)
    layer_products = 2 * shape.width * _DEEP.depth
    return LayerRates(
        threads=threads,
        other_cpus=others.busy_cpus(),
        batch_seconds=shallow[Phase.DECODE].outside,
        decode_seconds=(shallow[Phase.DECODE].rest + shallow[Phase.DECODE].attention) / shape.layers,
        prompt_seconds_per_column=shallow[Phase.PROMPT].rest / shape.layers / shape.width,
        decode_attention_products_per_second=thin.layers * layer_products / deep[Phase.DECODE].attention,
        prompt_attention_products_per_second=(thin.layers - 1) * layer_products / deep[Phase.PROMPT].attention,
    )


def measure_card(card: Card, weight_type: str, topology: Topology, report: Report) -> CardRates:
    """Two models differ only in their weights, so the difference in their times is that of the weights."""
    thin = _Shape(weight_type, _CARD_WIDTH, hidden=256, layers=_CARD_LAYERS)
    thick = replace(thin, hidden=4 * _CARD_WIDTH)

    def token_seconds(shape: _Shape) -> tuple[float, float]:
        with _loaded(shape, Settings(gpu_layers="all", gpus=card.bus_id), topology, report) as runner:
            speeds = Bench(runner, _ON_A_CARD, ignore).measure(_ROUNDS)
        return 1 / statistics.median(speeds.prompt_runs), 1 / statistics.median(speeds.decode_runs)

    thin_prompt, thin_decode = token_seconds(thin)
    thick_prompt, thick_decode = token_seconds(thick)
    more_weights = thick.layers * (thick.layer_weights - thin.layer_weights)
    more_bytes = thick.layers * (thick.layer_bytes - thin.layer_bytes)
    # Noise may not make the weights free.
    bytes_per_second = more_bytes / max(thick_decode - thin_decode, thick_decode / 10)
    thin_reading = thin.layers * thin.layer_bytes / bytes_per_second
    return CardRates(
        uuid=card.uuid,
        bytes_per_second=bytes_per_second,
        products_per_second=more_weights / max(thick_prompt - thin_prompt, thick_prompt / 10),
        layer_seconds=max(0.0, thin_decode - thin_reading) / thin.layers,
    )


def _beyond_the_caches(weight_type: str, topology: Topology) -> _Shape:
    width = 2048 if len(topology.cores) >= _CORES_OF_A_LARGE_MACHINE else 1024
    cache_bytes = sum(domain.size_bytes or 0 for domain in topology.l3_domains)
    return _Shape(weight_type, width, hidden=3 * width).filling(max(_LEAST_BYTES, _CACHE_MULTIPLE * cache_bytes))


def _timed(runner: Runner, workload: Workload) -> dict[Phase, _Seconds]:
    bench = Bench(runner, workload, ignore)
    runs = [bench.measure(repeats=1, breakdown=True) for _ in range(_ROUNDS)]
    rounds = [run.breakdown for run in runs]
    product_names = {product.name for product, _ in runner.plan.products()}

    def seconds_of(phase: str) -> _Seconds:
        def usual(wanted: Callable[[StepCost], bool]) -> float:
            return statistics.median(
                sum(cost.busy_seconds + cost.waiting_seconds for cost in costs[phase] if wanted(cost))
                for costs in rounds
            )

        whole = statistics.median(
            1 / (run.decode_runs if phase == Phase.DECODE else run.prompt_runs)[0] for run in runs
        )
        return _Seconds(
            products=usual(lambda cost: cost.name in product_names),
            attention=usual(lambda cost: cost.name == "attention"),
            rest=usual(lambda cost: cost.name not in product_names and cost.name != "attention"),
            outside=max(0.0, whole - usual(lambda cost: True)),
            weight_bytes=sum(cost.read_bytes for cost in rounds[0][phase] if cost.name in product_names),
        )

    return {Phase(phase): seconds_of(phase) for phase in rounds[0]}


@contextmanager
def _loaded(shape: _Shape, settings: Settings, topology: Topology, report: Report) -> Iterator[Runner]:
    def compiling_only(event: Event) -> None:
        if isinstance(event, CompileProgress):
            report(event)

    with tempfile.NamedTemporaryFile(prefix="rigtune-") as zeros:
        model = _model(shape, Path(zeros.name))
        zeros.truncate(max(tensor.size_bytes for tensor in model.tensors.values()))  # they all start at 0
        with Runner(model, settings, compiling_only, topology) as runner:
            yield runner


def _model(shape: _Shape, zeros: Path) -> ModelFile:
    tensors = {}

    def add(name: str, weight_type: str, *dimensions: int) -> None:
        size_bytes = _size_bytes(weight_type, dimensions)
        tensors[f"{name}.weight"] = Tensor(f"{name}.weight", weight_type, dimensions, zeros, 0, size_bytes)

    add("token_embd", shape.weight_type, shape.width, _VOCABULARY)
    add("output_norm", "F32", shape.width)
    for layer in range(shape.layers):
        add(f"blk.{layer}.attn_norm", "F32", shape.width)
        add(f"blk.{layer}.ffn_norm", "F32", shape.width)
        for name, dimensions in shape.layer_matrices().items():
            add(f"blk.{layer}.{name}", shape.weight_type, *dimensions)
    metadata = {
        "general.architecture": "llama",
        "llama.block_count": shape.layers,
        "llama.context_length": 4096,
        "llama.embedding_length": shape.width,
        "llama.feed_forward_length": shape.hidden,
        "llama.attention.head_count": shape.heads,
        "llama.attention.head_count_kv": shape.heads // _HEADS_PER_KV_HEAD,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
    }
    return ModelFile((zeros,), metadata, tensors)


def _size_bytes(weight_type: str, dimensions: tuple[int, ...]) -> int:
    return math.prod(dimensions[1:]) * TYPES_BY_NAME[weight_type].row_bytes(dimensions[0])
