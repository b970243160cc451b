"""The steps that look tokens up in tables."""

import numpy as np

from rigtune.engine.kernels import vectors
from rigtune.engine.kernels.codegen.addresses import Record, call_at, floats_at, ints_at, record
from rigtune.engine.kernels.steps.rows import BUFFER, row_address
from rigtune.engine.kernels.threads.worker import my_share

TABLE = record("address row_bytes columns expand")
EMBED = record("", table=TABLE, out=BUFFER, scale=np.float32)
EMBED_NGRAMS = record(
    "heads heads_per_length multipliers first_rows row_counts boundary scale history",  # history: tokens by position
    table=TABLE,
    out=BUFFER,
)


def embed(worker: Record, step: Record) -> None:
    table = step.table
    first, end = my_share(worker, worker.first_token, worker.end_token)
    for token in range(first, end):
        out, row = row_address(worker, step.out, token), table.address + ints_at(worker.tokens)[token] * table.row_bytes
        for column in range(0, step.out.columns, table.columns):
            call_at(table.expand, (out + 4 * column, row, table.columns))
        vectors.scale(out, out, step.scale, step.out.padded_columns)


def embed_ngrams(worker: Record, step: Record) -> None:
    table, tokens, history = step.table, ints_at(worker.tokens), ints_at(step.history)
    first, end = my_share(worker, 0, worker.end_token * step.heads)  # each lookup may wait for the disk
    for task in range(first, end):
        token, head = divmod(task, step.heads)
        history[worker.position + token] = tokens[token]
        mixed, cut = tokens[token] * ints_at(step.multipliers)[0], False
        for back in range(1, head // step.heads_per_length + 2):
            earlier = step.boundary
            if not cut and back <= worker.position + token:
                earlier = tokens[token - back] if back <= token else history[worker.position + token - back]
            cut = earlier == step.boundary
            mixed ^= earlier * ints_at(step.multipliers)[back]
        row = ints_at(step.first_rows)[head] + np.int64(np.uint64(mixed) % np.uint64(ints_at(step.row_counts)[head]))
        out = row_address(worker, step.out, token) + 4 * head * table.columns
        call_at(table.expand, (out, table.address + row * table.row_bytes, table.columns))
        for column in range(table.columns if step.scale else 0):
            floats_at(out)[column] *= floats_at(step.scale)[0]
