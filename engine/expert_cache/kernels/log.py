"""The step that logs each token's experts, from which the policy learns."""

from rigtune.engine.kernels.codegen.addresses import words_at
from rigtune.engine.kernels.codegen.records import Address, Record
from rigtune.engine.kernels.steps.buffers import BufferView, row_address
from rigtune.engine.kernels.steps.routing import choice_of
from rigtune.engine.kernels.threads.worker import Worker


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
