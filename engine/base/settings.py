"""The engine's settings, each declared once. Flags, form fields and profiles derive from these declarations."""

import os
import re
from dataclasses import dataclass
from fractions import Fraction

from rigtune.engine.base.declarations import (
    Declared,
    Parse,
    choice,
    count,
    declarations_of,
    ids,
    setting,
    switch,
    text_of,
)
from rigtune.engine.base.errors import InputError
from rigtune.engine.base.gpu_names import parse_gpu_names

CORE_SETS = ("physical", "smt", "performance")
PLACEMENTS = ("first-touch", "interleave", "mirror", "row-split")
MIRROR_SCOPES = ("node", "socket")
KV_TYPES = ("auto", "f16", "q8_0")
SPECULATIONS = ("off", "lookup", "mtp", "draft")
MAX_THREADS = 1024
MAX_BATCH = 8192
MAX_CONTEXT = 2**22
MAX_PARALLEL = 64
MAX_LAYERS = 9999
MAX_PREFETCH_BYTES = 65536


def _cores(value: object) -> str:
    return choice(CORE_SETS)(value) if str(value).strip()[:1].isalpha() else ids(value)


def _size(value: object) -> str:
    if (text := text_of(value).strip().lower().replace(" ", "")) in ("off", "0", "0%"):
        return "off"
    if text == "auto":
        return text
    match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,9})?)(%|[kmgt]i?b?|b|)", text)
    if not match or (match[2] == "%" and float(match[1]) > 100):
        raise ValueError("Give off, auto, a share of the experts such as 10%, or a size such as 6GiB.")
    unit = match[2].upper().replace("I", "i").removesuffix("B")
    if unit == "%":
        return f"{match[1]}%"
    is_bare_letter = len(match[2]) == len(unit) == 1  # 6G means 6GiB
    return f"{match[1]}{unit}iB" if is_bare_letter else f"{match[1]}{unit}B"


def size_in_bytes(size: str, whole_bytes: int) -> int:
    unit = size.lstrip("0123456789.")
    number = Fraction(size.removesuffix(unit))
    if unit == "%":
        return int(number * whole_bytes / 100)
    base = 1024 if "i" in unit else 1000
    return int(number * base ** "BKMGT".index(unit[0]))


def _model_name(value: object) -> str:
    name = os.fspath(value) if isinstance(value, str | os.PathLike) else ""
    if not name.strip() or "\0" in name:
        raise ValueError("Give the path of a GGUF file, or hf:OWNER/REPO/FILE.")
    return name


def _gpus(value: object) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if not re.search("gpu-|:", text, re.IGNORECASE):
        return choice(("none",))(text) if text.strip()[:1].isalpha() else ids(text)
    try:
        return ",".join(parse_gpu_names(text))
    except ValueError as error:
        raise ValueError(f"{error}. Give numbers, PCI addresses or UUIDs, as nvidia-smi shows them.") from error


def _count_or(words: tuple[str, ...], most: int, least: int) -> Parse:
    def parse(value: object) -> str:
        is_a_word = isinstance(value, bool) or str(value).strip()[:1].isalpha()
        return choice(words)(value) if is_a_word else str(count(most, least)(value))

    return parse


def _shares(value: object) -> str:
    parts = map(str, value) if isinstance(value, list | tuple) else str(value).split(",")
    shares = [part.strip() for part in parts]
    if not all(re.fullmatch(r"\d{1,9}(\.\d{1,9})?", share) for share in shares) or not any(map(float, shares)):
        raise ValueError("Give a share for each GPU, such as 3,1.")
    return ",".join(shares)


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
    prefetch: int | None = setting(
        None,
        "Prefetch",
        "Bytes ahead of its reading that a thread asks for weights. Default: by the processor.",
        "N",
        count(MAX_PREFETCH_BYTES, least=0),
    )
    streams: int | None = setting(
        None, "Streams", "Tiles of weights that a decoding thread reads at once. Default: 1.", "1|2", count(2)
    )
    batch: int = setting(512, "Batch", "Prompt tokens evaluated together.", "N", count(MAX_BATCH))
    context: int | None = setting(
        None,
        "Context",
        "The most tokens in a sequence. Default: 32768, if the model and memory allow.",
        "N",
        count(MAX_CONTEXT),
    )
    parallel: int | None = setting(
        None, "Sequences", "Sequences evaluated together, each with a context. Default: 1.", "N", count(MAX_PARALLEL)
    )
    kv_pool: int | None = setting(
        None,
        "KV pool",
        "Tokens kept over all sequences, running or cached. Default: as memory allows.",
        "N",
        count(MAX_PARALLEL * MAX_CONTEXT),
    )
    kv_type: str = setting(
        "auto",
        "KV type",
        "auto is 16-bit integers on the CPU and f16 on a GPU. q8_0 halves the KV cache, and changes answers slightly.",
        "|".join(KV_TYPES),
        choice(KV_TYPES),
    )
    speculate: str | None = setting(
        None,
        "Speculation",
        "Where tokens are drafted from. It changes no answer. Default: off, or draft with --draft.",
        "|".join(SPECULATIONS),
        choice(SPECULATIONS),
    )
    draft: str | None = setting(None, "Draft model", "A small model with the same vocabulary.", "MODEL", _model_name)
    gpu_layers: str = setting(
        "0",
        "GPU layers",
        "The last layers, whose attention, dense weights and KV cache are on GPUs. auto is as many as fit.",
        "0|N|all|auto",
        _count_or(("all", "auto"), MAX_LAYERS, least=0),
    )
    expert_cache: str = setting(
        "off",
        "Expert cache",
        "Experts that GPUs keep, over all of them. auto is all the VRAM that is left.",
        "off|auto|10%|6GiB",
        _size,
    )
    gpus: str | None = setting(
        None,
        "GPUs",
        "By number, PCI address or UUID. Default: all. none only counts a cache's hits.",
        "none|LIST",
        _gpus,
    )
    gpu_split: str | None = setting(
        None, "GPU split", "Each GPU's share of the layers. Default: as their free memory.", "A,B", _shares
    )
    stream_from: str = setting(
        "auto",
        "Stream from",
        "Prompt tokens in a batch from which the experts of GPU layers are sent to the GPU.",
        "auto|off|N",
        _count_or(("auto", "off"), MAX_BATCH, least=1),
    )
    cache_layers: str | None = setting(None, "Cached layers", "Whose experts are cached. Default: all.", "LIST", ids)
    memory_check: bool | None = setting(
        None, "Memory check", "Refuse a model that is estimated not to fit. Default: on.", "on|off", switch
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gpus == "none" and self.gpu_layers not in ("0", "auto"):
            raise InputError(f"--gpu-layers {self.gpu_layers} needs a GPU, and --gpus is none. Leave one of them out.")

    @property
    def asks_for_a_gpu(self) -> bool:
        return self.gpus != "none" and (self.gpu_layers != "0" or self.expert_cache != "off")

    @property
    def gpu_kv_type(self) -> str:
        return "f16" if self.kv_type == "auto" else self.kv_type

    @property
    def sequence_count(self) -> int:
        return self.parallel or 1

    @property
    def speculation(self) -> str:
        return self.speculate or ("draft" if self.draft else "off")


DECLARATIONS = declarations_of(Settings)
