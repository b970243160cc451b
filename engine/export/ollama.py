"""An Ollama Modelfile, with the few settings that it has."""

from rigtune.engine.base.declarations import differences
from rigtune.engine.export.launch import comments, launch_of, llama_only, refuse_unless, shard_paths
from rigtune.engine.tuning.llama.command import required
from rigtune.engine.tuning.llama.levers.spelling import RULE_FLAGS
from rigtune.engine.tuning.llama.settings import DEFAULT_MICRO_BATCH, LlamaSettings
from rigtune.engine.tuning.results import describe_values
from rigtune.engine.tuning.store.profile import Profile


def modelfile(profile: Profile) -> str:
    llama_only(profile, "ollama")
    launch = launch_of(profile)
    command = required(profile.llama)
    settings = profile.settings
    shards = shard_paths(launch.start.options[0][1])
    for shard in shards:  # its parser drops what is not printable
        refuse_unless(r'[^"]*[^"\s]' if shard.isprintable() else "", shard, "ollama")
    slots = command.value_of("--parallel") or ""
    parameters = _parameters(settings, int(slots) if slots.isdecimal() else 1)
    if command.as_started(settings).value_of(*RULE_FLAGS):  # with their experts, that many layers would not fit
        parameters.pop("gpu_layers", None)

    lost = [name for name in differences(LlamaSettings(), settings) if name not in parameters]
    left_out = [describe_values(settings, lost)] if lost else []
    kept = [option for option in command.options if option in launch.start.options]  # a setting may replace one
    left_out += [*(option[0] for option in kept), *command.prefix[:1], *command.environment]
    if profile.evict:
        left_out.append("the eviction")
    notes = [*launch.remarks, "Ollama runs its own build, so measure its speed again."]
    if len(shards) > 1:
        notes.append("An Ollama that cannot import a split model needs one file, from llama-gguf-split --merge.")
    if left_out:
        notes.append(f"A Modelfile cannot express: {', '.join(left_out)}.")
    sources = [f'FROM "{shard}"' for shard in shards]
    return "\n".join([*comments(notes), *sources, *(f"PARAMETER {text}" for text in parameters.values()), ""])


def _parameters(settings: LlamaSettings, slots: int) -> dict[str, str]:
    """By the setting that each expresses."""
    parameters = {}
    if settings.threads:
        parameters["threads"] = f"num_thread {settings.threads}"
    if settings.micro_batch or settings.batch:  # Ollama has one size for both, and the batch caps the micro-batch
        micro_batch = settings.micro_batch or DEFAULT_MICRO_BATCH
        parameters["micro_batch"] = f"num_batch {min(micro_batch, settings.batch or micro_batch)}"
    if settings.context:  # to Ollama 0 is not the model's own context, and it counts for one request
        parameters["context"] = f"num_ctx {settings.context // max(slots, 1)}"
    if settings.gpu_layers is not None:
        parameters["gpu_layers"] = f"num_gpu {settings.gpu_layers}"
    if settings.load_mode:
        parameters["load_mode"] = f"use_mmap {str(settings.maps_the_file).lower()}"
    return parameters
