"""The rules by which -ot, --cpu-moe and their like take tensors away from their layer's device."""

from dataclasses import dataclass

from rigtune.engine.base.errors import InputError
from rigtune.engine.tuning.llama.command import Option
from rigtune.engine.tuning.llama.findings import CPU
from rigtune.engine.tuning.llama.placement.patterns import any_of
from rigtune.engine.tuning.llama.placement.weights import Weights

_EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
# The tensors that llama.cpp keeps on the CPU for each flag.
SHORTHANDS = {"--cpu-moe": _EXPERTS, "--n-cpu-moe": _EXPERTS, "--n-cpu-ffn": r"\.ffn_(up|down|gate)\."}
_MOST_LAYERS = 1000


@dataclass(frozen=True)
class Rule:
    pattern: str
    buffer: str  # its type's name, such as CPU or CUDA0
    source: str  # as a person would know it


def rules_of(option: Option) -> list[Rule]:
    """What one option stands for in llama.cpp, which for most is nothing."""
    flag, *values = option
    if flag == "--override-tensor":
        return [_rule(text) for value in values for text in value.split(",")]
    if flag not in SHORTHANDS:
        return []
    if not values:
        return [Rule(SHORTHANDS[flag], CPU, flag)]
    layers = range(min(int(values[0]), _MOST_LAYERS)) if values[0].isdecimal() else ()
    return [Rule(rf"blk\.{any_of(layers)}{SHORTHANDS[flag]}", CPU, " ".join(option))] if layers else []


def buffers_by_name(rules: list[Rule], weights: Weights) -> dict[str, str]:
    """The first rule that matches a tensor wins."""
    return {name: rule.buffer for rule in reversed(rules) for name in weights.matching(rule.pattern)}


def idle_rules(rules: list[Rule], weights: Weights) -> list[str]:
    """Say which rules do nothing."""
    remarks = []
    taken: set[str] = set()
    for rule in rules:
        names = weights.matching(rule.pattern)
        if not names:
            remarks.append(f"{rule.source[:160]} matches no tensor of this model.")
        elif names <= taken:
            remarks.append(f"{rule.source[:160]} does nothing: earlier rules take every tensor that it matches.")
        taken |= names
    return list(dict.fromkeys(remarks))


def _rule(text: str) -> Rule:
    pattern, equals, buffer = text.partition("=")
    if not equals:
        raise InputError(
            f"The -ot rule {text[:120]!r} names no device. Write PATTERN=DEVICE, with no comma or = in the pattern."
        )
    return Rule(pattern, buffer, f"-ot {text}")
