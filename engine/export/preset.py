"""A preset for llama-server --models-preset."""

import shlex

from rigtune.engine.export.launch import comments, launch_of, llama_only, refuse_unless
from rigtune.engine.tuning.llama.command import Option, required
from rigtune.engine.tuning.llama.levers.spelling import variables_for
from rigtune.engine.tuning.llama.placement.rules import SHORTHANDS, rules_of
from rigtune.engine.tuning.store.profile import Profile

_VALUE = r"[^;#\s]([^;#\n\r]*[^;#\s])?"  # ; and # start a comment, and cannot be quoted
_JOINED_BY_COMMAS = ("override-tensor", "override-kv", "lora", "lora-scaled", "control-vector", "control-vector-scaled")
_THE_ROUTERS = ("--api-key-file", "--ssl-key-file", "--ssl-cert-file", "--api-prefix")


def preset(profile: Profile) -> str:
    llama_only(profile, "llama-preset")
    launch = launch_of(profile)
    start = launch.start
    notes = [*launch.remarks, "A preset holds no address or key: give those to the router."]
    left_out = [shlex.join(words) for words in (start.binding, start.prefix) if words]
    if launch.evicted:
        left_out.append("the eviction and warm-up")
    if start.directory:
        left_out.append("the working directory")
    command = required(profile.llama)
    left_out += [*(command.environment | variables_for(profile.settings, command.is_ik)), *launch.secrets]
    options = start.options
    if _places_after_a_rule(options):
        options = [written for option in options for written in _as_rules(option)]
        notes.append("The router sorts flags, so those that place tensors are one override-tensor, in their order.")

    values: dict[str, str] = {}
    for flag, *given in options:
        key = flag.lstrip("-")
        if len(given) > 1 or flag in _THE_ROUTERS:
            left_out.append(flag)
            continue
        value = refuse_unless(_VALUE, given[0], "llama-preset") if given else "true"
        if key in values and key in _JOINED_BY_COMMAS:
            value = f"{values[key]},{value}"
        elif values.get(key, value) != value:
            left_out.append(f"{flag} {values[key]}")
        values[key] = value
    if left_out:
        notes.append(f"It cannot express {', '.join(left_out)}, so its speed may differ.")
    notes.append("The router's own flags, LLAMA_ARG_ variables and config.ini reach this model too.")
    entries = [f"{key} = {value}" for key, value in values.items()]
    return "\n".join([*comments(notes), "", f"[{launch.name}]", *entries, ""])


def _places_after_a_rule(options: list[Option]) -> bool:
    """The first rule that matches a tensor wins, and a router passes --cpu-moe and its like before -ot."""
    flags = [option[0] for option in options]
    later = flags[flags.index("--override-tensor") :] if "--override-tensor" in flags else []
    return any(flag in SHORTHANDS for flag in later)


def _as_rules(option: Option) -> list[Option]:
    if option[0] not in SHORTHANDS:
        return [option]
    return [["--override-tensor", f"{rule.pattern}={rule.buffer}"] for rule in rules_of(option)]
