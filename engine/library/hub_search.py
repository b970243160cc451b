"""Searches Hugging Face, and predicts a repository's quants from their headers."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, as_completed

import msgspec
from huggingface_hub import HfApi, get_session
from huggingface_hub.hf_api import RepoFile

from rigtune.engine.base.errors import InputError, RigtuneError
from rigtune.engine.base.events import Progress, Report
from rigtune.engine.library.assessing import Assessor
from rigtune.engine.library.entries import Entry, Quants, Repository
from rigtune.engine.library.naming import is_companion, name_and_quant
from rigtune.engine.library.summaries import Summaries, Summary, summarise
from rigtune.engine.model.hub import HubFile, already_here, explaining
from rigtune.engine.model.sources import find_header

MAX_QUANTS = 100
_REPOSITORIES = 20
_CONNECTIONS = 4
_PATIENCE_SECONDS = 10
_STAGE = "Reading headers on Hugging Face"


def search(words: str) -> list[Repository]:
    """Those with GGUF files, the most downloaded first."""
    with explaining("search"):
        found = _api().list_models(
            search=words, filter="gguf", sort="downloads", limit=_REPOSITORIES, expand=["downloads", "gated"]
        )
        return [Repository(model.id, model.downloads, bool(model.gated)) for model in found]


def quants_of(repository: str, assessor: Assessor, report: Report) -> list[Entry]:
    """The smallest first. A header that cannot be read flags its own entry."""
    shards = _shards_by_model(repository)
    keys = {file: " ".join(shard.blob_id for shard in listed) for file, listed in shards.items()}
    entries = {file: _listed(file, listed) for file, listed in shards.items()}
    summaries = Summaries("hub-headers")

    def take(file: HubFile, summary: Summary) -> None:
        listed = entries[file]
        entries[file] = msgspec.structs.replace(assessor.assessed(listed, summary), tensor_bytes=listed.tensor_bytes)

    unread = []
    for file, key in keys.items():
        if summary := summaries.get(key):
            take(file, summary)
        else:
            unread.append(file)
    threads = ThreadPoolExecutor(_CONNECTIONS)
    try:
        reads = {threads.submit(_summary_of, file, report): file for file in unread}
        report(Quants(repository, list(entries.values())))
        for done, read in enumerate(as_completed(reads), start=1):
            file = reads[read]
            try:
                summaries.put(keys[file], read.result())
                take(file, read.result())
            except RigtuneError as error:
                entries[file].error = str(error)
            report(Progress(_STAGE, done, len(unread)))
            report(Quants(repository, list(entries.values())))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        summaries.save()
    return list(entries.values())


def _api() -> HfApi:
    """Its listings would keep trying for half a minute before they admit that there is no network."""
    api = HfApi()
    get_session().head(api.endpoint, timeout=_PATIENCE_SECONDS, follow_redirects=False)
    return api


def _shards_by_model(repository: str) -> dict[HubFile, list[RepoFile]]:
    with explaining(f"list {repository}", repository):
        files = [item for item in _api().list_repo_tree(repository, recursive=True) if isinstance(item, RepoFile)]
    shards = defaultdict(list)
    for listed in sorted(files, key=lambda listed: listed.path):
        file = HubFile(repository, listed.path)
        if file.path.lower().endswith(".gguf") and not is_companion(file.file_name):
            shards[file.shards()[0]].append(listed)
    if not shards:
        raise InputError(f"{repository} has no GGUF model. Search for its name with GGUF after it.")
    if len(shards) > MAX_QUANTS:
        raise InputError(f"{repository} has over {MAX_QUANTS} models. Ask for one: rigtune predict hf:OWNER/REPO/FILE.")
    return dict(sorted(shards.items(), key=lambda item: sum(shard.size for shard in item[1])))


def _listed(file: HubFile, shards: list[RepoFile]) -> Entry:
    name, quant = name_and_quant(file.file_name)
    local_path = already_here(file)
    return Entry(
        path=file.name,
        source="hub",
        model=name or file.repository.partition("/")[2],
        quant=quant,
        where=file.repository,
        tensor_bytes=sum(shard.size for shard in shards),  # with the headers: it is what would be downloaded
        shards=len(shards),
        local_path=str(local_path) if local_path else None,
    )


def _summary_of(file: HubFile, report: Report) -> Summary:
    with find_header(file.name, report) as model:
        return summarise(model)
