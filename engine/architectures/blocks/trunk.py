"""The residual stream: its start, its norms, the ways into it, and its end."""

from dataclasses import dataclass, replace

from rigtune.engine.architectures.builder import Builder
from rigtune.engine.plan.operands import Activation, Buffer, Linear
from rigtune.engine.plan.operations import Embed, Normalise, Project


@dataclass(frozen=True)
class Destination:
    """Where a block's result goes."""

    buffer: Buffer
    accumulate: bool = True
    scale: float = 1.0

    def project(self, name: str, source: Buffer, linear: Linear) -> Project:
        return Project(name, source, ((linear, self.buffer),), self.scale, self.accumulate)


def residual(b: Builder, scale: float = 1.0) -> Destination:
    return Destination(b.residual, scale=scale)


def branch(b: Builder, name: str = "branch") -> Destination:
    """For a result that needs more work before it joins the stream."""
    return Destination(Buffer(name, b.width), accumulate=False)


def embedding(b: Builder, scale: float = 1.0) -> None:
    b.add(Embed(b.tensor("token_embd.weight", b.width, b.logits.columns), b.residual, scale))


def normalising(b: Builder, name: str, source: Buffer, out: Buffer, groups: int = 1) -> Normalise:
    return Normalise(source, b.tensor(f"{name}.weight", source.columns), out, b.epsilon, groups)


def norm(b: Builder, name: str) -> None:
    b.add(normalising(b, name, b.residual, b.normalised))


def output_head(b: Builder, scale: float = 1.0, cap: float = 0.0) -> None:
    linear = b.linear("output" if b.has("output.weight") else "token_embd", b.width, b.logits.columns)
    linear = replace(linear, activation=Activation.SOFT_CAP, limit=cap) if cap else linear
    b.add(Project("output", b.normalised, ((linear, b.logits),), scale))
