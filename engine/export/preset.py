"""A preset for llama-server --models-preset."""

from rigtune.engine.export.launch import comments, launch_of, llama_only, refuse_unless
from rigtune.engine.tuning.profile import Profile

_VALUE = r"[^;#\s]([^;#\n\r]*[^;#\s])?"  # ; and # start a comment, and cannot be quoted
_JOINED_BY_COMMAS = ("override-tensor", "override-kv", "lora", "lora-scaled", "control-vector")
_THE_ROUTERS = ("--api-key-file", "--ssl-key-file", "--ssl-cert-file", "--api-prefix")


def preset(profile: Profile) -> str:
    llama_only(profile, "llama-preset")
    launch, values = launch_of(profile), dict[str, str]()
    left_out = [
        *([" ".join(launch.start[:-1])] if launch.start[1:] else []),
        *["the eviction and warm-up"] * bool(launch.evicted),
        *["the working directory"] * bool(launch.directory),
        *launch.environment,
        *launch.secrets,
    ]
    for flag, *given in launch.options:
        key = flag.lstrip("-")
        if len(given) > 1 or flag in _THE_ROUTERS or (key in values and key not in _JOINED_BY_COMMAS):
            left_out.append(flag)
        else:
            value = refuse_unless(_VALUE, given[0], "llama-preset") if given else "true"
            values[key] = f"{values[key]},{value}" if key in values else value
    notes = [*launch.remarks, "A preset holds no address or key: give those to the router."]
    notes += [f"It cannot express {', '.join(left_out)}, so its speed may differ."] * bool(left_out)
    return "\n".join([*comments(notes), "", f"[{launch.name}]", *(f"{k} = {v}" for k, v in values.items()), ""])
