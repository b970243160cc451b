"""An Ollama Modelfile, with the few settings that it has."""

from rigtune.engine.declarations import differences
from rigtune.engine.export.launch import comments, launch_of, llama_only, refuse_unless
from rigtune.engine.tuning.llama.settings import LlamaSettings
from rigtune.engine.tuning.profile import Profile
from rigtune.engine.tuning.results import describe_values

_PARAMETERS = {"threads": "num_thread", "batch": "num_batch", "context": "num_ctx", "gpu_layers": "num_gpu"}


def modelfile(profile: Profile) -> str:
    llama_only(profile, "ollama")
    launch, settings = launch_of(profile), profile.settings
    path = refuse_unless(r'[^"\n\r]*[^"\s]', launch.options[0][1], "ollama")
    # Without its experts on the CPU, that many layers would not fit.
    names = [name for name in _PARAMETERS if getattr(settings, name) is not None]
    names = [name for name in names if not (name == "gpu_layers" and settings.cpu_moe)]
    parameters = [f"PARAMETER {_PARAMETERS[name]} {getattr(settings, name)}" for name in names]
    parameters += [f"PARAMETER use_mmap {str(settings.maps_the_file).lower()}"] * bool(settings.load_mode)
    lost = [name for name in differences(LlamaSettings(), settings) if name not in (*names, "load_mode")]
    flags = [option[0] for option in profile.llama.options] if profile.llama else []
    left_out = ", ".join(filter(None, [describe_values(settings, lost), *flags, "the eviction" * profile.evict]))
    notes = [*launch.remarks, "Ollama runs its own build, so measure its speed again."]
    notes += [f"A Modelfile cannot express: {left_out}."] * bool(left_out)
    return "\n".join([*comments(notes), f'FROM "{path}"', *parameters, ""])
