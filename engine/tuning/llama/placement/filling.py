"""Fills GPUs with layers, and then with as many of those layers' experts as fit."""

from dataclasses import dataclass

from rigtune.engine.tuning.llama.findings import PartKind

# What may go to a GPU of one layer's experts. Gate and up stay together, since builds fuse their products.
WHOLE: tuple[PartKind, ...] = ("gate", "up", "gate_up", "down")
_PORTIONS: tuple[tuple[PartKind, ...], ...] = (WHOLE, ("gate", "up", "gate_up"), ("down",))


@dataclass(frozen=True)
class Costs:
    """Bytes by layer, with the output last."""

    dense: list[int]  # with the KV cache
    experts: list[dict[PartKind, int]]

    def of_portion(self, layer: int, portion: tuple[PartKind, ...]) -> int:
        return sum(self.experts[layer].get(kind, 0) for kind in portion)

    def whole(self) -> list[int]:
        return [dense + self.of_portion(layer, WHOLE) for layer, dense in enumerate(self.dense)]


@dataclass(frozen=True)
class Filling:
    counts: list[int]  # of each GPU's layers, which are the last layers of the model, in order
    on_cpu: dict[int, tuple[PartKind, ...]]  # by layer of a GPU, the experts that did not fit


def fill(costs: Costs, room_bytes: list[int], by_parts: bool = True) -> Filling:
    """The GPUs come fastest link first. That one gets the layers that cross to the CPU at every token."""
    counts = _counts_that_fit(costs.whole(), room_bytes)
    if sum(counts) == len(costs.dense):
        return Filling(counts, {})
    counts = _counts_with_experts_left_over(costs, room_bytes, by_parts)
    on_cpu = {}
    for layers, room in zip(_runs(counts, len(costs.dense)), room_bytes, strict=True):
        left_bytes = room - sum(costs.dense[layer] for layer in layers)
        for layer in reversed(layers):
            fitting = [each for each in _portions(by_parts) if costs.of_portion(layer, each) <= left_bytes]
            portion = max(fitting, key=lambda each: costs.of_portion(layer, each), default=())
            left_bytes -= costs.of_portion(layer, portion)
            if left_over := tuple(kind for kind in WHOLE if kind in costs.experts[layer] and kind not in portion):
                on_cpu[layer] = left_over
                left_bytes = 0  # one divided layer is enough: each costs a crossing, and lengthens the pattern
    return Filling(counts, on_cpu)


def _counts_with_experts_left_over(costs: Costs, room_bytes: list[int], by_parts: bool) -> list[int]:
    layer_count = len(costs.dense)
    most = _counts_that_fit(costs.dense[::-1], room_bytes[::-1])[::-1]
    if sum(most) < layer_count:  # the first layers stay on the CPU altogether
        return most
    # From the output back, each slower GPU takes whole layers, and one more for a part of its experts.
    counts: list[int] = []
    whole = costs.whole()
    for room in reversed(room_bytes[1:]):
        stop = layer_count - sum(counts)
        count = _counts_that_fit(whole[:stop][::-1], [room])[0]
        layer = stop - count - 1
        if layer >= 0 and costs.experts[layer]:
            least_bytes = min(costs.of_portion(layer, each) for each in _portions(by_parts))
            if sum(whole[layer + 1 : stop]) + costs.dense[layer] + least_bytes <= room:
                count += 1
        counts.insert(0, count)
    counts.insert(0, layer_count - sum(counts))
    # A GPU without room even for the dense parts of its layers passes them on to the next.
    for gpu, room in enumerate(room_bytes[:-1]):
        first = sum(counts[:gpu])
        kept = _counts_that_fit(costs.dense[first : first + counts[gpu]], [room])[0]
        counts[gpu + 1] += counts[gpu] - kept
        counts[gpu] = kept
    overflows = sum(costs.dense[layer_count - counts[-1] :]) > room_bytes[-1]
    return most if overflows else counts


def _counts_that_fit(sizes: list[int], room_bytes: list[int]) -> list[int]:
    """How many of the sizes each room takes, in order."""
    counts: list[int] = []
    for left_bytes in room_bytes:
        count = 0
        for size_bytes in sizes[sum(counts) :]:
            if size_bytes > left_bytes:
                break
            left_bytes -= size_bytes
            count += 1
        counts.append(count)
    return counts


def _runs(counts: list[int], layer_count: int) -> list[range]:
    starts = [layer_count - sum(counts[gpu:]) for gpu in range(len(counts))]
    return [range(start, start + count) for start, count in zip(starts, counts, strict=True)]


def _portions(by_parts: bool) -> tuple[tuple[PartKind, ...], ...]:
    return _PORTIONS if by_parts else (WHOLE,)
