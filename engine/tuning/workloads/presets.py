"""The named workloads, and how any workload is cut to the context that there is."""

from msgspec.structs import replace

from rigtune.engine.measuring.speeds import Traffic, Workload
from rigtune.engine.model.file import ModelFile
from rigtune.engine.tuning.workloads.request_file import read_requests

SPARE_TOKENS = 64  # of a client's context, for the lead-in of a decode test
_CURVE_SHARES = (1, 1 / 2, 1 / 4, 0)  # deepest first: going back costs an engine nothing

PRESETS = {
    "chat": Workload(256, 64, 2048, Traffic(name="chat", read_tokens=256, written_tokens=384)),
    "agent": Workload(640, 64, 30_000, Traffic(name="agent", read_tokens=640, written_tokens=128, clients=4)),
    # The test reads the document's last piece, which is its slowest.
    "long": Workload(4096, 64, 28_000, Traffic(name="long", read_tokens=32_096, written_tokens=512)),
}


def workload_named(name: str, model: ModelFile) -> Workload:
    """Any name but a preset's is a file of requests."""
    return PRESETS.get(name) or read_requests(name, model).workload


def with_clients(workload: Workload, clients: int) -> Workload:
    assert workload.traffic
    return replace(workload, traffic=replace(workload.traffic, clients=clients))


def cut_to(workload: Workload, context: int) -> Workload:
    """The depth gives way first, down to half of the context, and then the prompt."""
    room = max(2, context - workload.decode_tokens - SPARE_TOKENS)
    prompt_tokens = min(workload.prompt_tokens, room - min(workload.depth, room // 2))
    return replace(workload, prompt_tokens=prompt_tokens, depth=min(workload.depth, room - prompt_tokens))


def curve_depths(workload: Workload) -> list[int]:
    """Where speed is measured against depth."""
    if not (workload.traffic and workload.depth):
        return []
    return list(dict.fromkeys(int(share * workload.depth) for share in _CURVE_SHARES))
