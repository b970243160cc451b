"""The seconds that a batch takes, as a sum over its layers of what they read and what they multiply."""

from dataclasses import dataclass

from rigtune.engine.base.phase import Phase
from rigtune.engine.base.settings import Settings
from rigtune.engine.tuning.prediction.demand import Demand, Layer, Matrices
from rigtune.engine.tuning.prediction.gpu_share import GpuShare
from rigtune.engine.tuning.prediction.rates.known import LayerRates, ProductRates, Rates
from rigtune.engine.tuning.prediction.supply import Supply

_KNEE = 4  # how sharply speed levels off where the cores come to outrun the memory
_STEPS_OF_A_MIXTURE = 8 / 6  # a layer's barriers, over a dense layer's
_FLOAT_ATTENTION_EFFORT = 2  # of the integers that are timed, for which one instruction does twice as much
_STATE_PRODUCTS_PER_BYTE = 3 / 4  # a float is decayed, updated and read


@dataclass(frozen=True)
class Work:
    """One batch."""

    phase: Phase
    tokens: int
    sequences: int
    position: float  # of its middle token
    settings: Settings


@dataclass
class Cost:
    seconds: float = 0.0
    memory_seconds: float = 0.0  # the least that reading takes
    host_bytes: float = 0.0
    expert_bytes: float = 0.0  # read, from host memory or from a cache


class _Cpu:
    def __init__(self, rates: Rates, layer_rates: LayerRates, supply: Supply, ceiling_bytes_per_second: float) -> None:
        self._rates = rates
        self._layer = layer_rates
        self._supply = supply
        self._ceiling = ceiling_bytes_per_second
        self._core_share = supply.cores / layer_rates.threads

    def product_seconds(self, matrices: Matrices, read_share: float, uses: float) -> float:
        """`uses` is how many times the average weight is multiplied, of which reading it pays for the first."""
        rates = self._rates.nearest(matrices.weight_type)
        products_per_second = rates.products_per_second * self._supply.cores / rates.threads
        reading_seconds = read_share * matrices.size_bytes / self._read_rate(rates)
        return reading_seconds + (uses - read_share) * matrices.weights / products_per_second

    def attention_seconds(self, phase: Phase, read_bytes: float, products: float) -> float:
        is_decode = phase is Phase.DECODE
        layer = self._layer
        rate = layer.decode_attention_products_per_second if is_decode else layer.prompt_attention_products_per_second
        fastest = max(map(self._read_rate, self._rates.products.values()))
        return _overlapped(read_bytes / fastest, products / (rate * self._core_share))

    def rest_seconds(self, work: Work, width: int) -> float:
        further_seconds = (work.tokens - 1) * width * self._layer.prompt_seconds_per_column / self._core_share
        return self._layer.decode_seconds + further_seconds

    def _read_rate(self, rates: ProductRates) -> float:
        """A curve that starts at one thread's rate, levels off at memory's, and passes through the measured rate."""
        one_core = max(rates.one_thread_bytes_per_second, rates.bytes_per_second / rates.threads)
        measured = _overlapped(1 / (rates.threads * one_core), 1 / self._ceiling)
        supplied = _overlapped(1 / (self._supply.cores * one_core), 1 / self._supply.bytes_per_second)
        return rates.bytes_per_second * measured / supplied


class _Gpus:
    """They take turns, so their rates do not add up. A rate that is unknown costs no time."""

    def __init__(self, share: GpuShare) -> None:
        whole_bytes = sum(card.memory_bytes for card in share.cards)
        self._seconds_per_byte = 0.0
        self._seconds_per_product = 0.0
        self.link_seconds_per_byte = 0.0
        self.layer_seconds = 0.0
        for card in share.cards:
            part = card.memory_bytes / whole_bytes
            self.layer_seconds += part * card.layer_seconds
            if card.bytes_per_second and card.products_per_second:
                self._seconds_per_byte += part / card.bytes_per_second
                self._seconds_per_product += part / card.products_per_second
            if card.link_bytes_per_second:
                self.link_seconds_per_byte += part / card.link_bytes_per_second

    def product_seconds(self, matrices: Matrices, read_share: float, uses: float) -> float:
        return self.seconds(read_share * matrices.size_bytes, uses * matrices.weights)

    def attention_seconds(self, phase: Phase, read_bytes: float, products: float) -> float:
        return self.seconds(read_bytes, products)

    def seconds(self, read_bytes: float, products: float) -> float:
        return _overlapped(read_bytes * self._seconds_per_byte, products * self._seconds_per_product)


def cost_of(demand: Demand, work: Work, supply: Supply, share: GpuShare, rates: Rates) -> Cost:
    assert rates.layer and rates.ceiling_bytes_per_second
    cpu = _Cpu(rates, rates.layer, supply, rates.ceiling_bytes_per_second)
    gpus = _Gpus(share)
    cost = Cost(seconds=rates.layer.batch_seconds)

    def add_dense(layer: Layer, count: int, on_gpus: bool, tokens: int) -> None:
        device = gpus if on_gpus else cpu
        positions = min(work.position, layer.reach or work.position)
        cache_bytes = positions * layer.bytes_per_position(work.settings, on_gpus)
        kept_bytes = work.sequences * (cache_bytes + layer.state_bytes)
        effort = 1 if on_gpus or work.settings.kv_type == "auto" else _FLOAT_ATTENTION_EFFORT
        products = tokens * (
            effort * positions * layer.attention_products + layer.state_bytes * _STATE_PRODUCTS_PER_BYTE
        )
        cost.seconds += count * device.attention_seconds(work.phase, kept_bytes, products)
        cost.seconds += count * sum(device.product_seconds(matrices, 1, tokens) for matrices in layer.dense)
        if on_gpus:
            cost.memory_seconds += count * gpus.seconds(layer.dense_bytes + kept_bytes, 0)
        else:
            cost.host_bytes += count * (layer.dense_bytes + kept_bytes)

    touched = 1 - (1 - demand.expert_share) ** work.tokens  # the share of experts that any token of the batch chooses
    uses = work.tokens * demand.expert_share
    hits = share.hit_rate(demand)
    streams = work.phase is Phase.PROMPT and share.stream_from is not None and work.tokens >= share.stream_from

    def add_experts(layer: Layer, count: int, on_gpus: bool) -> None:
        gpu_seconds = sum(gpus.product_seconds(matrices, touched, uses) for matrices in layer.experts)
        if on_gpus and streams and gpus.link_seconds_per_byte and not share.use.is_resident:
            link_seconds_per_byte = max(gpus.link_seconds_per_byte, 1 / supply.bytes_per_second)
            cost.seconds += count * max(gpu_seconds, layer.expert_bytes * link_seconds_per_byte)
        else:  # the CPU computes the misses while the GPU computes the hits
            cpu_seconds = sum(cpu.product_seconds(matrices, touched, uses) for matrices in layer.experts)
            cost.seconds += count * max((1 - hits) * cpu_seconds, hits * gpu_seconds)

    first_on_gpus = len(demand.order) - share.layers
    for on_gpus, layers in ((False, demand.layers(stop=first_on_gpus)), (True, demand.layers(start=first_on_gpus))):
        rest_seconds = gpus.layer_seconds if on_gpus else cpu.rest_seconds(work, demand.width)
        for layer, count in layers:
            add_dense(layer, count, on_gpus, work.tokens)
            add_experts(layer, count, on_gpus)
            cost.seconds += count * rest_seconds * (_STEPS_OF_A_MIXTURE if layer.experts else 1)
    add_dense(demand.output, 1, share.layers > 0, work.sequences)

    cost.expert_bytes = touched * demand.expert_bytes
    cost.host_bytes += (1 - hits) * cost.expert_bytes
    if share.use.is_resident:
        cost.memory_seconds += gpus.seconds(cost.expert_bytes, 0)
    cost.memory_seconds += cost.host_bytes / supply.bytes_per_second
    cost.seconds = max(cost.seconds, cost.memory_seconds)
    return cost


def _overlapped(first_seconds: float, second_seconds: float) -> float:
    """Of two limits that act at once: a little more than the longer."""
    return float((first_seconds**_KNEE + second_seconds**_KNEE) ** (1 / _KNEE))
