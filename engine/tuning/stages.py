"""Why a trial was run. The values are shown to people, and stored in profiles and the history."""

from enum import StrEnum


class TrialStage(StrEnum):
    BASELINE = "baseline"

    # The search, each stage of which varies one thing.
    START = "start"  # the usual values, from which the other stages set out
    ASKED_FOR = "asked for"
    GRID = "grid"
    GPU = "GPU"
    PLACEMENT = "placement"
    LOAD_MODE = "load mode"
    EXPERT_CACHE = "expert cache"
    GPU_SPLIT = "GPU split"
    THREADS = "threads"
    CORES = "cores"
    BATCH = "batch"
    HUGE_PAGES = "huge pages"
    READING = "reading"  # the distance of prefetches, and the number of streams
    FLASH_ATTENTION = "flash attention"
    LAZY_LOADING = "lazy loading"
    SPECULATION = "speculation"
    OFFLOADING = "offloading"  # the batch size at which prompts go to the GPU
    POLLING = "polling"
    KERNELS = "kernels"  # fusing, repacking, and the form of latent attention

    # The checks of what the search found.
    FULL_CONTEXT = "full context"  # a trial that only has to survive
    CONFIRM = "confirm"
    SOAK = "soak"
    HOT = "hot"
    DEPTH = "depth"  # a point of the curve of speed against depth


# They follow the search, on prompts that it did not see.
HELD_OUT_STAGES = (TrialStage.CONFIRM, TrialStage.SOAK, TrialStage.HOT, TrialStage.DEPTH)
