"""Which nodes hold a process's pages, from the kernel's numa_maps."""

import re
import time
from collections import Counter
from pathlib import Path
from typing import TypedDict

from rigtune.engine.telemetry.sources.problem import NeedsRootError, SourceError

# Reading the file walks every page table under the process's memory lock, which takes seconds for a large model.
_SHARE_OF_TIME = 0.003
_MAPPING = re.compile(r"\w+ (.+?)(?: file=(\S*))?(?: (?:heap|stack|huge))* (\w+=.*) kernelpagesize_kB=(\d+)")
_LARGE_SHARE = 0.05


class Pages(TypedDict):
    """Totals alone: the helper tells this about other users' processes, so it holds no path or address."""

    own_bytes: dict[int, int]  # by node: private and shared memory, which holds weights that were copied
    model_bytes: dict[int, int]  # by node: cached pages of mapped GGUF files
    policies: list[str]  # those that govern a large part of them
    uses_cuda: bool


def parse_pages(numa_maps: str) -> Pages:
    own: Counter[int] = Counter()
    model: Counter[int] = Counter()
    policies: Counter[str] = Counter()
    for mapping in filter(None, map(_MAPPING.fullmatch, numa_maps.splitlines())):
        policy, file, counts, page_kib = mapping.groups()
        # Ollama keeps its GGUF files under their hashes.
        is_model = bool(file and re.search(r"\.gguf|/blobs/", file, re.IGNORECASE))
        if is_model or not file or re.match(r"/(dev/(shm|zero|hugepages)|memfd|SYSV|anon_hugepage)", file):
            for node, count in re.findall(r"\bN(\d+)=(\d+)", counts):
                size_bytes = int(count) * int(page_kib) * 1024
                (model if is_model else own)[int(node)] += size_bytes
                policies[policy] += size_bytes
    return Pages(
        own_bytes=dict(sorted(own.items())),
        model_bytes=dict(sorted(model.items())),
        policies=[name for name, size_bytes in policies.most_common() if size_bytes >= _LARGE_SHARE * policies.total()],
        uses_cuda="/libcuda.so" in numa_maps,
    )


class ProcessPages:
    def __init__(self, root: Path, pid: int) -> None:
        self._path = root / f"proc/{pid}/numa_maps"
        self._due_at = 0.0
        self._pages: Pages | None = None

    def read(self) -> Pages:
        if self._pages is None or time.monotonic() >= self._due_at:
            started = time.thread_time()
            try:
                self._pages = parse_pages(self._path.read_text(errors="replace"))
            except PermissionError as error:
                raise NeedsRootError("The pages of another user's process need root.") from error
            except (FileNotFoundError, ProcessLookupError) as error:
                lacks_numa = self._path.parent.exists()
                raise SourceError("This kernel has no NUMA support." if lacks_numa else "The process ended.") from error
            self._due_at = time.monotonic() + (time.thread_time() - started) / _SHARE_OF_TIME
        return self._pages
