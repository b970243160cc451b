"""Settles what every device holds, the context and the KV pool, before anything is loaded."""

from collections.abc import Sequence
from dataclasses import replace

from rigtune.engine.machine.arrangement import Arrangement
from rigtune.engine.machine.memory.free_memory import FreeMemory
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.runtime.gpu.layout import Layout, Room, check_vram, grown, lay_out
from rigtune.engine.runtime.memory.footprint import check_fit, fitting_context, footprint, spare_bytes
from rigtune.engine.runtime.memory.pool_size import largest_pool


def plan_memory(plan: Plan, arrangement: Arrangement, free: FreeMemory, rooms: Sequence[Room] = ()) -> Layout:
    """The layout's settings name the context. `check_memory` says whether it fits."""
    layout = lay_out(plan, arrangement.settings, rooms)
    context = min(layout.pool.context, fitting_context(layout.cpu_part, arrangement, free))
    settings = replace(arrangement.settings, context=context)
    layout = replace(layout, settings=settings) if context == layout.pool.context else lay_out(plan, settings, rooms)
    spare = spare_bytes(footprint(layout.cpu_part, replace(arrangement, settings=settings)), free)
    return grown(layout, largest_pool(plan, settings, context, spare, layout.cpu_part.operations))


def check_memory(layout: Layout, arrangement: Arrangement, free: FreeMemory) -> None:
    if layout.settings.memory_check is not False:
        check_vram(layout)
    check_fit(footprint(layout.cpu_part, arrangement), arrangement.settings, free)
