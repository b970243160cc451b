"""What is known of any machine's speeds before a trial: shapes whose heights the trials then settle."""

import math
from typing import NamedTuple

from rigtune.engine.base.phase import Phase
from rigtune.engine.base.settings import Settings
from rigtune.engine.tuning.search.space import Config

_USUAL_MICRO_BATCH = 512
_HALF_BUSY_BATCH = 100  # tokens, with which a prompt is read at half speed
_KNEES = (0.35, 0.55, 0.8)  # shares of the cores at which decoding may fill the memory channels


class Trend(NamedTuple):
    shape: float  # at some settings, in the logarithm of speed
    weight: float  # that it usually has
    weight_spread: float


def trends_of(settings: Config, phase: Phase, thread_log: float, core_log: float) -> list[Trend]:
    """They are the logarithms of the phase's threads for each core, and of the share of the cores that is used."""
    siblings = max(0.0, thread_log)
    if phase == Phase.DECODE:
        starved = [Trend(min(0.0, thread_log - math.log(knee)), 0.35, 0.2) for knee in _KNEES]
        return [*starved, Trend(thread_log, -0.15, 0.1), Trend(siblings, -0.25, 0.1), Trend(core_log, 0.5, 0.5)]
    batch = settings.batch if isinstance(settings, Settings) else settings.micro_batch or _USUAL_MICRO_BATCH
    return [
        Trend(min(0.0, thread_log), 0.8, 0.2),
        Trend(siblings, -0.02, 0.15),
        Trend(core_log, 0.8, 0.3),
        Trend(-math.log1p(_HALF_BUSY_BATCH / batch), 0.8, 0.4),
    ]
