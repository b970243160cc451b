"""Lists every model in a set of places, grouped by model."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Progress, Report
from rigtune.engine.library.assessing import Assessor
from rigtune.engine.library.entries import Entry, Place
from rigtune.engine.library.naming import name_and_quant, spelling_key
from rigtune.engine.library.ollama import ollama_models
from rigtune.engine.library.summaries import Summaries, Summary, summarise
from rigtune.engine.library.walking import Found, Walker, unreadable
from rigtune.engine.model.file import cut_off, open_model, shard_names


@dataclass(frozen=True)
class Scanned:
    entry: Entry
    summary: Summary | None = None  # None if it cannot be read


@dataclass(frozen=True)
class _File:
    found: Found
    shards: list[os.stat_result]  # those that are there

    @property
    def key(self) -> str:
        # Not the device, whose number changes as a network's disk is mounted again.
        parts = [f"{each.st_ino}:{each.st_size}:{each.st_mtime_ns}:{each.st_ctime_ns}" for each in self.shards]
        return " ".join(parts)


def scan(places: list[Place], report: Report) -> list[Scanned]:
    files, scanned = _distinct(_find(places))
    summaries = Summaries("library")
    known = {file.key: summaries.get(file.key) for file in files}
    unread = [file for file in files if not known[file.key]]
    try:
        for done, file in enumerate(unread):
            report(Progress("Reading headers", done, len(unread)))
            try:
                summary = summarise(open_model(file.found.path, header_only=True))
            except InputError as error:
                scanned.append(Scanned(_entry(file.found, error=str(error))))
            else:
                known[file.key] = summary
                summaries.put(file.key, summary)
    finally:
        summaries.save()  # a long first scan may be stopped
    if unread:
        report(Progress("Reading headers", len(unread), len(unread)))
    for file in files:
        read = known[file.key]
        if read and not read.is_companion:
            scanned.append(Scanned(_read_entry(file, read), read))
    return scanned


def grouped_entries(scanned: list[Scanned], assessor: Assessor) -> list[Entry]:
    """By model and then by size, with what cannot be read last. A model's files all take one spelling of its name."""
    entries = []
    spellings: dict[str, str] = {}
    for each in scanned:
        entry = assessor.assessed(each.entry, each.summary) if each.summary and not each.entry.error else each.entry
        entry.model = spellings.setdefault(spelling_key(entry.model), entry.model)
        entries.append(entry)
    return sorted(
        entries, key=lambda entry: (bool(entry.error), entry.model.casefold(), entry.tensor_bytes or 0, entry.path)
    )


def _find(places: list[Place]) -> Iterator[Found]:
    walker = Walker()
    for place in places:
        folder = Path(place.folder)
        if place.source != "folder" and not os.path.lexists(folder):  # that program is not in use
            continue
        if place.source == "ollama":
            yield from ollama_models(folder)
        else:
            yield from walker.walk(folder, place.source)


def _distinct(everything: Iterator[Found]) -> tuple[list[_File], list[Scanned]]:
    """Each file once, however many links and tags it has, and then what cannot be read."""
    files: dict[tuple[tuple[int, int], ...], _File] = {}
    flagged = []
    for found in everything:
        if found.error:
            flagged.append(Scanned(_entry(found, error=found.error)))
            continue
        siblings = [found.path.with_name(name) for name in shard_names(found.path.name)]
        try:
            shards = [path.stat() for path in siblings or [found.path] if path == found.path or path.exists()]
        except OSError as error:
            flagged.append(Scanned(_entry(found, error=unreadable(found.path, error))))
            continue
        files.setdefault(tuple((each.st_dev, each.st_ino) for each in shards), _File(found, shards))
    return list(files.values()), flagged


def _entry(found: Found, header_name: str = "", error: str | None = None) -> Entry:
    name, quant = name_and_quant(found.path.name)
    return Entry(
        path=str(found.path),
        source=found.source,
        model=(found.tag if error else "") or name or header_name or found.tag or found.path.parent.name,
        quant=quant,
        where=found.tag or _where(found.path.parent),
        error=error,
    )


def _read_entry(file: _File, summary: Summary) -> Entry:
    entry = _entry(file.found, summary.name)
    entry.shards = len(file.shards)
    entry.modified_at = max((each.st_mtime for each in file.shards), default=0.0)
    entry.architecture = summary.architecture
    entry.tensor_bytes = summary.tensor_bytes
    if summary.missing_bytes:
        entry.error = str(cut_off(file.found.path, summary.missing_bytes))
    return entry


def _where(folder: Path) -> str:
    if repository := re.search(r"/models--([^/]+)/snapshots/", f"{folder}/"):
        return repository[1].replace("--", "/")
    return f"~/{folder.relative_to(Path.home())}" if Path.home() in folder.parents else str(folder)
