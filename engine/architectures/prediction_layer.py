"""The layer that some files hold after the last, for multi-token prediction. It guesses the token after the next."""

from collections.abc import Callable

from rigtune.engine.architectures.blocks import trunk
from rigtune.engine.architectures.builder import Builder
from rigtune.engine.plan.operands import Buffer
from rigtune.engine.plan.operations import CopyColumns, Embed, GiveHidden, Project, TakeHidden, hidden_states


def build(b: Builder, block: Callable[[Builder, int], None]) -> None:
    """`block` adds an ordinary layer of the architecture."""
    take_input(b)
    for layer in b.each_layer():
        block(b, layer)
    trunk.norm(b, _own_or(b, "shared_head_norm", "output_norm"))
    give_output(b)


def prefix(b: Builder) -> str:
    return f"blk.{b.layers[0]}.nextn"


def take_input(b: Builder) -> None:
    """Each stream of the residual starts as a blend of the token and that stream of the hidden state before it."""
    width = b.whole_sub_blocks("a hidden state", b.width)
    streams = b.residual.columns // width
    hidden = hidden_states(b.residual.columns)
    embedded = Buffer("embedded", width)
    normal_token = Buffer("normal token", width)
    normal_hidden = Buffer("normal hidden state", hidden.columns)
    joined = Buffer("token and hidden state", 2 * width)
    blend = Buffer("blend", width)
    table = b.tensor(f"{_own_or(b, 'embed_tokens', 'token_embd')}.weight", width, b.logits.columns)
    blending = b.linear(f"{prefix(b)}.eh_proj", joined.columns, width)
    b.add(
        TakeHidden(hidden),
        Embed(table, embedded),
        trunk.normalising(b, f"{prefix(b)}.enorm", embedded, normal_token),
        trunk.normalising(b, f"{prefix(b)}.hnorm", hidden, normal_hidden, streams),
        CopyColumns(normal_token, joined, width),
    )
    for first in range(0, hidden.columns, width):
        b.add(
            CopyColumns(normal_hidden, joined, width, first_source=first, first_out=width),
            Project("prediction input", joined, ((blending, blend),)),
            CopyColumns(blend, b.residual, width, first_out=first),
        )


def give_output(b: Builder) -> None:
    head = _own_or(b, "shared_head_head", "output" if b.has("output.weight") else "token_embd")
    b.add(
        GiveHidden(b.last_result, hidden_states(b.last_result.columns), of_every_token=False),
        Project("output", b.normalised, ((b.linear(head, b.width, b.logits.columns), b.logits),)),
    )


def _own_or(b: Builder, own: str, shared: str) -> str:
    """What the layer lacks, it shares with the main model."""
    return f"{prefix(b)}.{own}" if b.has(f"{prefix(b)}.{own}.weight") else shared
