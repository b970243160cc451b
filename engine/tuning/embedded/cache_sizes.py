"""The sizes of expert cache that are worth trying on this machine's GPUs."""

from rigtune.engine.base.events import Notice, Report
from rigtune.engine.base.idlist import parse_ids
from rigtune.engine.base.settings import Settings
from rigtune.engine.expert_cache.banks import expert_bytes, mixtures_of
from rigtune.engine.model.file import ModelFile
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.telemetry.sources.nvml import Nvml
from rigtune.engine.telemetry.sources.problem import SourceError

_MARGIN_BYTES = 3 * 2**29  # of each GPU: its context, a batch's rows, and the desktop


def cache_sizes(model: ModelFile, plan: Plan, settings: Settings, report: Report) -> tuple[str, ...]:
    if not (mixtures := mixtures_of(plan)) or settings.gpus == "none":
        return ()
    try:
        gpus = [gpu for gpu in Nvml().read() if not settings.gpus or gpu.index in parse_ids(settings.gpus)]
    except SourceError:
        return ()
    free = [(gpu.memory_total_bytes or 0) - (gpu.memory_used_bytes or 0) for gpu in gpus]
    room_bytes = sum(max(0, size - _MARGIN_BYTES) for size in free)
    whole_bytes = expert_bytes(mixtures)
    obstacles = {
        "the GPUs have no memory to spare": not room_bytes,
        "synthetic routing says nothing of the size that a real model needs": model.synthetic,
    }
    for obstacle, stands in obstacles.items():
        if stands:
            report(Notice(f"No expert cache is tried: {obstacle}.", "note"))
            return ()
    sizes = ["off"]
    if whole_bytes / 10 <= room_bytes:
        sizes.append("10%")
    for size_bytes in (room_bytes // 4, room_bytes // 2, room_bytes):
        sizes.append("100%" if size_bytes >= whole_bytes else f"{size_bytes >> 20}MiB")
    return tuple(dict.fromkeys(sizes))
