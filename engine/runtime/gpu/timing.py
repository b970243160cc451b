"""Times the steps of a GPU's program by events, which the GPU itself stamps."""

from collections import defaultdict

from rigtune.engine.cuda.device import Device
from rigtune.engine.cuda.streams import Stream


class StepTimer:
    def __init__(self, device: Device, stream: Stream, names: list[str]) -> None:
        """An event costs about as much as a small kernel, so neighbours of one name share theirs."""
        self.seconds: dict[str, float] = defaultdict(float)  # by name
        self._device = device
        self._stream = stream
        starts = [index for index, name in enumerate(names) if index == 0 or name != names[index - 1]]
        self._names = [names[index] for index in starts]
        self._events = {index: device.event(timed=True) for index in (*starts, len(names))}

    def reach(self, index: int, in_a_graph: bool) -> None:
        """Before a step, and after the last."""
        if index in self._events:
            self._stream.record(self._events[index], as_a_graph_node=in_a_graph)

    def add_batch(self) -> None:
        events = list(self._events.values())
        for name, start, end in zip(self._names, events, events[1:], strict=False):
            self.seconds[name] += self._device.seconds_between(start, end)
