"""The steps that log each token's experts, hand the cached ones to a GPU, and wait for its answer."""

from rigtune.engine.cuda.launches import HIT_SLOT, HIT_TOKEN, HIT_WEIGHT, HIT_WORDS, WARP_LANES, WORD_BYTES
from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import call_driver, floats_at, ints_at, viewer, words_at
from rigtune.engine.kernels.codegen.records import FLOAT_BYTES, Address, Record
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.buffers import BufferView, row_address
from rigtune.engine.kernels.steps.routing import choice_of
from rigtune.engine.kernels.threads.worker import Worker


class Link(Record):
    """One GPU's driver calls, by address."""

    context: int
    stream: int
    set_context: Address
    copy_in: Address
    launch: Address
    copy_out: Address
    synchronise: Address
    answers: Address  # in pinned memory: float32[tokens][padded columns]
    status: int = 0  # the first error, after which nothing more is called
    busy: bool = False


class Launch(Record):
    function: int
    parameters: Address
    per_token: bool  # its grid has a row for each token, and not for each hit
    blocks: int  # in a row of the grid
    threads: int  # in a block


class Exchange(Record):
    """The launches of one bank. A request is the tokens' rows, int32[tokens + 1] of their first hits, then the hits."""

    link: Address
    launches: Address  # Launch[launch_count]
    launch_count: int
    row_bytes: int
    request: Address  # in pinned memory
    device_request: Address
    device_answers: Address
    request_offsets: Address  # int64[2], in words: of the first hits and of the hits. The launches read them


_link_at = viewer(Link)
_launch_at = viewer(Launch)
_exchange_at = viewer(Exchange)
_LAUNCH_BYTES = Launch.dtype.itemsize


class LogArguments(Record):
    choices: BufferView  # [tokens] of Choice[used]
    used: int
    log: Address  # int32[used] for this layer and the batch's first token
    token_stride_bytes: int


def log_choices(worker: Worker, args: LogArguments) -> None:
    if worker.pool.rank:
        return
    for token in range(worker.first_token, worker.end_token):
        choices = row_address(worker, args.choices, token)
        for rank in range(args.used):
            words_at(args.log + token * args.token_stride_bytes)[rank] = choice_of(choices, rank).expert


@compiled
def _enqueue(exchange: Exchange, tokens: int, hits: int) -> None:
    link = _link_at(exchange.link)
    rows_bytes = tokens * exchange.row_bytes
    offsets = ints_at(exchange.request_offsets)
    offsets[0] = rows_bytes // WORD_BYTES
    offsets[1] = offsets[0] + tokens + 1
    size_bytes = WORD_BYTES * (offsets[1] + HIT_WORDS * hits)

    status = link.status or call_driver(link.set_context, (link.context,))
    status = status or call_driver(link.copy_in, (exchange.device_request, exchange.request, size_bytes, link.stream))
    for index in range(exchange.launch_count):
        launch = _launch_at(exchange.launches + index * _LAUNCH_BYTES)
        grid = (tokens if launch.per_token else hits, launch.blocks, 1)
        block = (WARP_LANES, launch.threads // WARP_LANES, 1)
        arguments = (launch.function, *grid, *block, 0, link.stream, launch.parameters, 0)
        status = status or call_driver(link.launch, arguments)
    link.status = status or call_driver(link.copy_out, (link.answers, exchange.device_answers, rows_bytes, link.stream))
    link.busy = True


def enqueue_request(exchange: Address, tokens: int, hits: int) -> None:
    _enqueue(_exchange_at(exchange), tokens, hits)


class SubmitArguments(Record):
    source: BufferView  # [tokens][columns]
    choices: BufferView  # [tokens] of Choice[used]
    used: int
    cache_slots: Address  # int32[experts]: each one's slot, or -1
    exchange: Address


def submit_hits(worker: Worker, args: SubmitArguments) -> None:
    if worker.pool.rank:
        return
    exchange = _exchange_at(args.exchange)
    tokens = worker.end_token - worker.first_token
    first_hits = exchange.request + tokens * exchange.row_bytes
    hits = 0
    for index in range(tokens):
        token = worker.first_token + index
        row = exchange.request + index * exchange.row_bytes
        vectors.copy(row, row_address(worker, args.source, token), exchange.row_bytes // FLOAT_BYTES)
        words_at(first_hits)[index] = hits
        for rank in range(args.used):
            choice = choice_of(row_address(worker, args.choices, token), rank)
            slot = words_at(args.cache_slots)[choice.expert]
            if slot >= 0:
                hit = first_hits + WORD_BYTES * (tokens + 1 + HIT_WORDS * hits)
                words_at(hit)[HIT_TOKEN] = index
                words_at(hit)[HIT_SLOT] = slot
                floats_at(hit)[HIT_WEIGHT] = choice.weight
                hits += 1
    words_at(first_hits)[tokens] = hits
    if hits:
        _enqueue(exchange, tokens, hits)


class WaitArguments(Record):
    link: Address


def wait_for_gpu(worker: Worker, args: WaitArguments) -> None:
    link = _link_at(args.link)
    if worker.pool.rank == 0 and link.busy:
        link.status = link.status or call_driver(link.synchronise, (link.stream,))
        link.busy = False
