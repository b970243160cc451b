"""Writes the settings whose flags differ between builds. One that is given takes the place of the pasted flags."""

from rigtune.engine.tuning.llama.settings import LlamaSettings

Option = list[str]  # a flag and its values

NO_RULES = "none"  # as the value of override_tensor
RULE_FLAGS = ("--override-tensor", "--cpu-moe", "--n-cpu-moe", "--n-cpu-ffn")
DRAFT_FLAGS = ("--model-draft", "--spec-draft-model")
SPECULATION_FLAGS = ("--spec-type", "--spec-default")
OFFLOAD_VARIABLE = "GGML_OP_OFFLOAD_MIN_BATCH"
IK_OFFLOAD_KEY = "offload-batch-size"
# The names of --spec-type. This lookup reads its own conversation only: ngram-mod would learn a trial's texts.
SPECULATION_TYPES = {"lookup": "ngram-simple", "mtp": "draft-mtp", "draft": "draft-simple"}
IK_SPECULATION_TYPES = {"lookup": "ngram-simple", "mtp": "mtp", "draft": "draft"}

# By setting, the flags that it stands for. A build has the setting if it has the first.
FLAGS = {
    "devices": ("--device", "--main-gpu"),
    "split_mode": ("--split-mode",),
    "override_tensor": RULE_FLAGS,
    "speculate": SPECULATION_FLAGS,
    "draft": DRAFT_FLAGS,
    "draft_tokens": ("--spec-draft-n-max",),
    "offload_batch": ("--op-offload", "--no-op-offload"),
    "poll": ("--poll",),
    "repack": ("--repack", "--no-repack"),
    "fused_moe": ("--no-fused-moe",),
    "merge_up_gate": ("--merge-up-gate-experts",),
    "mla": ("--mla-use",),
    "kv_type": ("--cache-type-k", "--cache-type-v"),
    "expert_reduction": ("--smart-expert-reduction",),
}
IK_FLAGS = FLAGS | {
    "draft_tokens": ("--spec-type",),
    "offload_batch": ("--cuda-params",),
    "repack": ("--run-time-repack",),
}


def with_levers(options: list[Option], settings: LlamaSettings, is_ik: bool) -> list[Option]:
    """A setting's options stand where the first of those that they replace stood, since the order can matter."""
    if settings.speculate in ("off", "lookup", "mtp"):  # a draft model would still be loaded
        options = [option for option in options if option[0] not in DRAFT_FLAGS]
    for name, flags in (IK_FLAGS if is_ik else FLAGS).items():
        if not _is_written(name, settings, is_ik):
            continue
        replaced = [option for option in options if option[0] in flags]
        place = options.index(replaced[0]) if replaced else len(options)
        own = _options_for(name, flags[0], settings, is_ik, replaced)
        options = [*options[:place], *own, *(option for option in options[place:] if option not in replaced)]
    return options


def variables_for(settings: LlamaSettings, is_ik: bool) -> dict[str, str]:
    return {OFFLOAD_VARIABLE: str(settings.offload_batch)} if settings.offload_batch and not is_ik else {}


def _is_written(name: str, settings: LlamaSettings, is_ik: bool) -> bool:
    if name == "speculate":
        return settings.speculation is not None
    if name == "draft":
        return settings.draft is not None and settings.speculation == "draft"
    if name == "draft_tokens" and is_ik:  # where it is a part of --spec-type
        return False
    return getattr(settings, name) is not None


def _options_for(name: str, flag: str, settings: LlamaSettings, is_ik: bool, replaced: list[Option]) -> list[Option]:
    value = str(getattr(settings, name))
    match name:
        case "override_tensor" if value == NO_RULES:
            return []
        case "speculate":
            return _speculation(settings, is_ik)
        case "offload_batch" if is_ik:
            pasted = replaced[-1][-1].split(",") if replaced else []
            others = [entry for entry in pasted if entry.partition("=")[0] != IK_OFFLOAD_KEY]
            return [[flag, ",".join([*others, f"{IK_OFFLOAD_KEY}={value}"])]]
        case "offload_batch":  # a variable holds it
            return []
        case "repack" if not is_ik:
            return [["--no-repack"]] if value == "off" else []
        case "fused_moe":
            return [[flag]] if value == "off" else []
        case "repack" | "merge_up_gate":
            return [[flag]] if value == "on" else []
        case "kv_type":
            return [[each, value] for each in FLAGS[name]]
    return [[flag, value]]


def _speculation(settings: LlamaSettings, is_ik: bool) -> list[Option]:
    kind = (IK_SPECULATION_TYPES if is_ik else SPECULATION_TYPES).get(settings.speculation or "off")
    if not kind:
        return []
    if is_ik and settings.draft_tokens:
        kind += f":n_max={settings.draft_tokens}"
    return [["--spec-type", kind]]
