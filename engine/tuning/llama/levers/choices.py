"""The values worth trying of the settings that only some builds have."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from rigtune.engine.base.errors import InputError
from rigtune.engine.measuring.speeds import Workload
from rigtune.engine.model.file import ModelFile, open_model
from rigtune.engine.tuning.llama.build import Build
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.kv_cache import Hyperparameters
from rigtune.engine.tuning.llama.levers import spelling
from rigtune.engine.tuning.llama.settings import DEFAULT_MICRO_BATCH, LlamaSettings

_DRAFT_TOKENS = (1, 2, 3, 5, 8)
_DEFAULT_OFFLOAD_BATCH = 32
_DEFAULT_POLL = "50"
_DEFAULT_MLA = "3"


@dataclass(frozen=True)
class Levers:
    command: LlamaCommand
    build: Build
    model: ModelFile
    workload: Workload

    def has(self, name: str) -> bool:
        flags = (spelling.IK_FLAGS if self.build.is_ik else spelling.FLAGS)[name]
        return flags[0] in self.build.flags

    def check(self, name: str, value: str, asked: Collection[str]) -> None:
        """Refuse, before any loading, a value that could only fail. `asked` has the names of all such settings."""
        if name == "draft":
            open_model(Path(os.path.expanduser(value)))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
        elif name in spelling.FLAGS and not self.has(name):
            raise InputError(f"This llama-server's --help has no flag for {name}. Leave it out, or use another build.")
        if name != "speculate" or value not in spelling.SPECULATION_TYPES:
            return
        if value == "mtp" and not self._has_tensor(".nextn."):
            raise InputError("speculate cannot be mtp: this model has no layer that predicts further tokens.")
        if value == "draft" and "draft" not in asked and not self.command.value_of(*spelling.DRAFT_FLAGS):
            raise InputError("speculate cannot be draft without a draft model. Give --try draft=FILE.")
        if not self._can_speculate(value):
            raise InputError(f"speculate cannot be {value}: this llama-server's --spec-type lacks it.")

    def speculations(self, settings: LlamaSettings) -> list[LlamaSettings]:
        if self.model.synthetic:  # what is kept of its drafts would say nothing of a real model's
            return []
        started = self.command.as_started(settings)
        has_draft = settings.draft or self.command.value_of(*spelling.DRAFT_FLAGS)
        kinds = ["mtp", "draft", "lookup"] if has_draft else ["mtp", "lookup"]
        kinds = [kind for kind in kinds if self._can_speculate(kind)]
        if self.has("speculate") and started.value_of(*spelling.SPECULATION_FLAGS, *spelling.DRAFT_FLAGS):
            kinds.append("off")
        candidates = [replace(settings, speculate=kind, draft_tokens=None) for kind in kinds]
        return [other for other in candidates if self.command.as_started(other).options != started.options]

    def draft_lengths(self, settings: LlamaSettings) -> list[LlamaSettings]:
        """A lookup has its own length, which is far greater."""
        if settings.speculation or self.build.is_ik:  # which cannot change the length of a pasted type
            drafts = settings.speculation in ("mtp", "draft")
        else:
            has_model = bool(self.command.value_of(*spelling.DRAFT_FLAGS))
            drafts = has_model or "draft" in (self.command.value_of("--spec-type") or "")
        if not (drafts and self.has("draft_tokens")):
            return []
        return [replace(settings, draft_tokens=count) for count in _DRAFT_TOKENS]

    def offload_batches(self, settings: LlamaSettings) -> list[LlamaSettings]:
        """For each size of batch in a prompt, the nearest threshold that sends it the other way."""
        if not self.has("offload_batch") or all(device.is_remote for device in self.build.devices):
            return []
        numbers = Hyperparameters(self.model)
        micro_batch = settings.micro_batch or DEFAULT_MICRO_BATCH
        sizes = [min(self.workload.prompt_tokens, micro_batch), self.workload.prompt_tokens % micro_batch]
        if self.build.is_ik:  # which counts the tokens that each expert gets
            used = max(1, numbers.get("expert_used_count"))
            sizes = [size * used // max(1, numbers.get("expert_count")) for size in sizes]
        threshold = settings.offload_batch or self._pasted_offload_batch()
        candidates = []
        for size in filter(None, sizes):
            above = 2 ** size.bit_length()
            candidates.append(replace(settings, offload_batch=above if size >= threshold else above // 2))
        # A threshold of 1 would send every decoded token too.
        return [other for other in dict.fromkeys(candidates) if other.offload_batch != 1]

    def polls(self, settings: LlamaSettings) -> list[LlamaSettings]:
        own = self.command.as_started(settings).value_of("--poll") or _DEFAULT_POLL
        return [replace(settings, poll=level) for level in (0, 100) if self.has("poll") and str(level) != own]

    def repackings(self, settings: LlamaSettings) -> list[LlamaSettings]:
        started = self.command.as_started(settings)
        if not self.has("repack"):
            return []
        if not self.build.is_ik:
            is_off = started.value_of("--repack", "--no-repack") == "--no-repack"
            return [replace(settings, repack="on" if is_off else "off")]
        if started.value_of("--run-time-repack"):
            return [replace(settings, repack="off")]
        return [_unmapped(replace(settings, repack="on"))]

    def fusions(self, settings: LlamaSettings) -> list[LlamaSettings]:
        started = self.command.as_started(settings)
        candidates = []
        if self.has("fused_moe") and self._has_tensor("_exps"):
            candidates.append(replace(settings, fused_moe="on" if started.value_of("--no-fused-moe") else "off"))
        if self.has("merge_up_gate") and self._has_tensor("ffn_gate_exps"):
            if started.value_of("--merge-up-gate-experts"):
                candidates.append(replace(settings, merge_up_gate="off"))
            else:
                candidates.append(_unmapped(replace(settings, merge_up_gate="on")))
        return candidates

    def latent_attentions(self, settings: LlamaSettings) -> list[LlamaSettings]:
        if not (self.has("mla") and Hyperparameters(self.model).get("attention.kv_lora_rank")):
            return []
        own = self.command.as_started(settings).value_of("--mla-use") or _DEFAULT_MLA
        return [replace(settings, mla=form) for form in (3, 1, 2) if str(form) != own]

    def split_modes(self, settings: LlamaSettings) -> list[LlamaSettings]:
        """Graph splitting has every GPU work on each layer, where otherwise they take turns."""
        local = [device for device in self.build.devices if not device.is_remote]
        if len(local) < 2 or not self.has("split_mode"):
            return []
        own = self.command.as_started(settings).value_of("--split-mode") or "layer"
        modes = ["layer", "graph"] if "graph" in self.build.flags["--split-mode"].help else ["layer"]
        return [replace(settings, split_mode=mode) for mode in modes if own not in (mode, "none")]

    def _can_speculate(self, kind: str) -> bool:
        types = spelling.IK_SPECULATION_TYPES if self.build.is_ik else spelling.SPECULATION_TYPES
        listed = re.findall(r"[\w-]+", self.build.flags["--spec-type"].help) if self.has("speculate") else []
        return types[kind] in listed and (kind != "mtp" or self._has_tensor(".nextn."))

    def _pasted_offload_batch(self) -> int:
        if self.build.is_ik:
            entry = re.search(rf"{spelling.IK_OFFLOAD_KEY}=(\d+)", self.command.value_of("--cuda-params") or "")
            return int(entry[1]) if entry else _DEFAULT_OFFLOAD_BATCH
        if self.command.value_of("--op-offload", "--no-op-offload") == "--no-op-offload":
            return self.workload.prompt_tokens + 1
        value = self.command.environment.get(spelling.OFFLOAD_VARIABLE, "")
        return int(value) if value.isdecimal() else _DEFAULT_OFFLOAD_BATCH

    def _has_tensor(self, part: str) -> bool:
        return any(part in name for name in self.model.tensors)


def _unmapped(settings: LlamaSettings) -> LlamaSettings:
    """ik_llama.cpp stops mapping a file whose weights it rearranges, which the rest of the tuner must know."""
    if not settings.maps_the_file:
        return settings
    return replace(settings, load_mode="mlock" if settings.load_mode == "mmap+mlock" else "none")
