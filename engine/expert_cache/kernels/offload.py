"""The steps that note each token's experts, hand the cached ones to a GPU, and wait for its answer."""

import numpy as np

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import Record, call_driver, floats_at, ints_at, record, viewer, words_at
from rigtune.engine.kernels.codegen.staging import compiled
from rigtune.engine.kernels.steps.routing import choice_of
from rigtune.engine.kernels.steps.rows import BUFFER, row_address

# One GPU's driver calls, by address. `status` keeps the first error, after which nothing more is called.
LINK = record("context stream set_context copy_in launch copy_out synchronise status busy answers")
LAUNCH = record("function parameters per_token blocks threads")  # a row of `blocks` for each hit, or for each token
# What goes over is the tokens' rows, then for each token and one more its first hit, then the hits.
EXCHANGE = record("link launches launch_count row_bytes request device_request device_answers hits_offset")
HIT_WORDS = 3  # token, slot, and the weight as a float
NOTE = record("log layer_count used", choices=BUFFER)
SUBMIT = record("exchange slots used", source=BUFFER, choices=BUFFER)
WAIT = record("link")

link_at, _launch_at, _exchange_at = viewer(LINK), viewer(LAUNCH), viewer(EXCHANGE)
_LAUNCH_BYTES, _WARP = LAUNCH.itemsize, 32


def note(worker: Record, step: Record) -> None:
    for token in range(worker.first_token, worker.end_token if worker.team.rank == 0 else 0):
        row = row_address(worker, step.choices, token)
        for rank in range(step.used):
            words_at(step.log)[token * step.layer_count * step.used + rank] = choice_of(row, rank).expert


@compiled
def _start(exchange: Record, tokens: int, hits: int) -> None:
    link, rows_bytes = link_at(exchange.link), tokens * exchange.row_bytes
    ints_at(exchange.hits_offset)[0], ints_at(exchange.hits_offset)[1] = rows_bytes // 4, rows_bytes // 4 + tokens + 1
    size_bytes = rows_bytes + 4 * (tokens + 1 + HIT_WORDS * hits)
    status = link.status or call_driver(link.set_context, (link.context,))
    status = status or call_driver(link.copy_in, (exchange.device_request, exchange.request, size_bytes, link.stream))
    for index in range(exchange.launch_count):
        at = _launch_at(exchange.launches + index * _LAUNCH_BYTES)
        rows, warps = tokens if at.per_token else hits, at.threads // _WARP
        arguments = (at.function, rows, at.blocks, 1, _WARP, warps, 1, 0, link.stream, at.parameters, 0)
        status = status or call_driver(link.launch, arguments)
    link.status = status or call_driver(link.copy_out, (link.answers, exchange.device_answers, rows_bytes, link.stream))
    link.busy = True


def start(exchange: int, tokens: int, hits: int) -> None:
    _start(_exchange_at(exchange), tokens, hits)


def submit(worker: Record, step: Record) -> None:
    if worker.team.rank:
        return
    exchange, tokens, hits = _exchange_at(step.exchange), worker.end_token - worker.first_token, 0
    firsts = exchange.request + tokens * exchange.row_bytes
    for index in range(tokens):
        words_at(firsts)[index], row = hits, row_address(worker, step.choices, worker.first_token + index)
        for rank in range(step.used):
            slot = words_at(step.slots)[choice_of(row, rank).expert]
            if slot >= 0:
                hit = firsts + 4 * (tokens + 1 + HIT_WORDS * hits)
                words_at(hit)[0], words_at(hit)[1], floats_at(hit)[2] = index, slot, choice_of(row, rank).weight
                hits += 1
        source = row_address(worker, step.source, worker.first_token + index)
        vectors.scale(exchange.request + index * exchange.row_bytes, source, np.float32(1), exchange.row_bytes // 4)
    words_at(firsts)[tokens] = hits
    if hits:
        _start(exchange, tokens, hits)


def wait(worker: Record, step: Record) -> None:
    link = link_at(step.link)
    if worker.team.rank == 0 and link.busy:
        link.status, link.busy = link.status or call_driver(link.synchronise, (link.stream,)), False
