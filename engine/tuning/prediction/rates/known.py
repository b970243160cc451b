"""What is known of this machine's speed and size, as a prediction needs it."""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import islice
from typing import TypeVar

from rigtune.engine.base.events import Report
from rigtune.engine.machine import cgroups
from rigtune.engine.machine.sysfs import LIVE_ROOT
from rigtune.engine.machine.topology import Topology
from rigtune.engine.model.layouts import LAYOUTS, TILE_ROWS
from rigtune.engine.telemetry.readings import Bandwidth, is_disturbing
from rigtune.engine.telemetry.records import Record, Records
from rigtune.engine.tuning.prediction.rates.cards import Card, read_cards

_RECORDS_READ = 200
_BLOCK_COLUMNS = 256  # a whole number of blocks of every type
_USUAL_BYTES_PER_WEIGHT = 0.56


class _Timing(Record, kw_only=True):
    threads: int  # one for each core
    other_cpus: float = 0.0  # kept busy by other processes meanwhile

    @property
    def is_disturbed(self) -> bool:
        return is_disturbing(self.other_cpus, self.threads)


T = TypeVar("T", bound=_Timing)


class ProductRates(_Timing, kw_only=True):
    """Of the embedded engine's matrix products, on one weight type, with every thread reading its own node."""

    weight_type: str
    bytes_per_second: float  # for one token
    one_thread_bytes_per_second: float
    products_per_second: float  # multiplications, for each further token of a batch


class LayerRates(_Timing, kw_only=True):
    """Of all that the engine does beside its matrix products."""

    batch_seconds: float  # once, however many layers there are
    decode_seconds: float  # for a layer
    prompt_seconds_per_column: float  # for a token, and a column of the model's width
    decode_attention_products_per_second: float
    prompt_attention_products_per_second: float


class CardRates(Record, kw_only=True):
    """Of the embedded engine on one GPU."""

    uuid: str
    bytes_per_second: float
    products_per_second: float
    layer_seconds: float

    def applied_to(self, card: Card) -> Card:
        return replace(
            card,
            bytes_per_second=self.bytes_per_second,
            products_per_second=self.products_per_second,
            layer_seconds=self.layer_seconds,
            is_measured=True,
        )


@dataclass(frozen=True)
class Rates:
    topology: Topology
    bandwidth: Bandwidth | None = None
    products: dict[str, ProductRates] = field(default_factory=dict)
    layer: LayerRates | None = None
    cards: list[Card] = field(default_factory=list)
    memory_limit_bytes: int | None = None  # of a cgroup

    @property
    def are_known(self) -> bool:
        return bool(self.bandwidth and self.products and self.layer)

    @cached_property
    def ceiling_bytes_per_second(self) -> float | None:
        """Other work only lowers a figure, so the engine's own reads count if they were faster than plain ones."""
        if not self.bandwidth:
            return None
        engines = [rates.bytes_per_second for rates in self.products.values()]
        return max([self.bandwidth.ceiling_bytes_per_second, *engines])

    def are_disturbed(self, weight_types: list[str]) -> bool:
        """Whether other work slowed any measurement that a prediction for these types rests on."""
        if not self.layer or not self.products:
            return False
        return self.layer.is_disturbed or any(self.nearest(name).is_disturbed for name in weight_types)

    def nearest(self, weight_type: str) -> ProductRates:
        """The type's own, or those of the measured type that is most like it in size."""
        if weight_type in self.products:
            return self.products[weight_type]
        size = _bytes_per_weight(weight_type)
        return min(self.products.values(), key=lambda rates: abs(_bytes_per_weight(rates.weight_type) - size))


@cache
def _bytes_per_weight(weight_type: str) -> float:
    if weight_type not in LAYOUTS:
        return _USUAL_BYTES_PER_WEIGHT
    return LAYOUTS[weight_type].tile_bytes(_BLOCK_COLUMNS) / (_BLOCK_COLUMNS * TILE_ROWS)


def remembered_rates(topology: Topology, report: Report) -> Rates:
    """It measures nothing."""
    records = Records(topology, report)
    products: dict[str, ProductRates] = {}
    for rates in _oldest_first(records, ProductRates):
        products[rates.weight_type] = more_trusted(products.get(rates.weight_type), rates)
    layer = None
    for layer_rates in _oldest_first(records, LayerRates):
        layer = more_trusted(layer, layer_rates)
    return Rates(
        topology=topology,
        bandwidth=records.bandwidth(),
        products=products,
        layer=layer,
        cards=_cards(records),
        memory_limit_bytes=cgroups.memory_limit_bytes(LIVE_ROOT),
    )


def more_trusted(earlier: T | None, later: T) -> T:
    """The later, unless other work disturbed it more."""
    if earlier and later.is_disturbed and later.other_cpus > earlier.other_cpus:
        return earlier
    return later


def _oldest_first(records: Records, kind: type[T]) -> list[T]:
    return list(islice(records.newest_first(kind), _RECORDS_READ))[::-1]


def _cards(records: Records) -> list[Card]:
    cards = []
    for card in read_cards():
        measured = next((rates for rates in records.newest_first(CardRates) if rates.uuid == card.uuid), None)
        cards.append(measured.applied_to(card) if measured else card)
    return cards
