"""The engine's settings, each declared once. Flags, form fields and profiles derive from these declarations."""

from dataclasses import dataclass

from rigtune.engine.declarations import Declared, choice, count, declarations_of, ids, setting, switch

CORE_SETS = ("physical", "smt", "performance")
PLACEMENTS = ("first-touch", "interleave", "mirror", "row-split")
MIRROR_SCOPES = ("node", "socket")
MAX_THREADS = 1024
MAX_BATCH = 8192
MAX_CONTEXT = 2**22


def _cores(value: object) -> str:
    return choice(CORE_SETS)(value) if str(value).strip()[:1].isalpha() else ids(value)


@dataclass(frozen=True, kw_only=True)
class Settings(Declared):
    """How to run a model. None leaves the choice to the engine."""

    threads: int | None = setting(
        None, "Decode threads", "Threads that generate tokens. Default: one per chosen CPU.", "N", count(MAX_THREADS)
    )
    batch_threads: int | None = setting(
        None, "Prompt threads", "Threads that process prompts. Default: as --threads.", "N", count(MAX_THREADS)
    )
    cores: str = setting(
        "physical", "Cores", "The CPUs that threads are pinned to.", "|".join((*CORE_SETS, "LIST")), _cores
    )
    placement: str = setting(
        "first-touch", "Placement", "Which nodes hold the weights.", "|".join(PLACEMENTS), choice(PLACEMENTS)
    )
    mirror_scope: str = setting(
        "node", "Mirror scope", "What gets a copy in a mirror.", "|".join(MIRROR_SCOPES), choice(MIRROR_SCOPES)
    )
    nodes: str | None = setting(None, "Nodes", "NUMA nodes to use. Default: all that have CPUs.", "LIST", ids)
    huge_pages: bool = setting(True, "Huge pages", "Ask for transparent huge pages.", "on|off", switch)
    batch: int = setting(512, "Batch", "Prompt tokens evaluated together.", "N", count(MAX_BATCH))
    context: int | None = setting(
        None, "Context", "Tokens the KV cache holds. Default: 4096, at most the model's.", "N", count(MAX_CONTEXT)
    )


DECLARATIONS = declarations_of(Settings)
