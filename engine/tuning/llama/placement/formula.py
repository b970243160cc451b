"""What a placement takes of each GPU, estimated from the model's header alone."""

from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

from rigtune.engine.base.errors import InputError
from rigtune.engine.model.file import ModelFile, open_model
from rigtune.engine.tuning.llama.command import LlamaCommand
from rigtune.engine.tuning.llama.findings import CPU
from rigtune.engine.tuning.llama.kv_cache import CacheOptions, Hyperparameters, cache_bytes_by_layer
from rigtune.engine.tuning.llama.levers.spelling import DRAFT_FLAGS
from rigtune.engine.tuning.llama.placement.resolution import SHARED, Placement, Resolver
from rigtune.engine.tuning.llama.placement.weights import Weights
from rigtune.engine.tuning.llama.settings import LlamaSettings

_MIB = 2**20
_ACTIVATION_ROWS = 48  # alive at once for each token, in widths of the model
_FLOAT_BYTES = 4
_HALF_BYTES = 2


def used_bytes(
    resolver: Resolver, settings: LlamaSettings, placement: Placement, logit_rows: int | None
) -> Counter[str]:
    """`logit_rows` is the server's own limit. Builds without one keep a row for each token of the micro-batch."""
    options = resolver.cache_options(settings)
    sizes = [(device, weight.size_bytes) for weight, device in placement.tensors]
    sizes += zip(placement.layer_devices, cache_bytes(resolver, settings), strict=False)
    sizes.append((placement.layer_devices[-1], logit_bytes(resolver.model, options.micro_batch, logit_rows)))
    sizes.append((SHARED, (settings.moe_cache_mib or 0) * _MIB))  # which is split like the layers
    used = placement.by_device(sizes)
    used.pop(CPU, None)
    for device in used:
        used[device] += compute_bytes(resolver.model, options)
    # A prompt's products with weights in host memory run on the first GPU, which gets a copy of each in turn.
    first = next((device for device in resolver.gpus(settings) if not device.is_remote), None)
    on_host = [weight.size_bytes for weight, device in placement.tensors if device == CPU and weight.layer >= 0]
    if first and on_host:
        used[first.name] += max(on_host)
    return used


def cache_bytes(resolver: Resolver, settings: LlamaSettings) -> list[int]:
    """By layer, what its KV cache takes of the GPU that has the layer."""
    layer_count = resolver.weights.layer_count
    offload = resolver.command.value_of("--kv-offload", "-kvo", "--no-kv-offload", "-nkvo")
    if offload in ("--no-kv-offload", "-nkvo"):
        return [0] * layer_count
    return cache_bytes_by_layer(resolver.model, layer_count, resolver.cache_options(settings))


def compute_bytes(model: ModelFile, options: CacheOptions) -> int:
    """A micro-batch's activations and attention mask, and without flash attention its scores too."""
    numbers = Hyperparameters(model)
    position_bytes = _HALF_BYTES
    if not options.flash_attention:
        position_bytes = _FLOAT_BYTES * (1 + numbers.get("attention.head_count"))
    token_bytes = _FLOAT_BYTES * _ACTIVATION_ROWS * numbers.get("embedding_length")
    token_bytes += position_bytes * options.slots.context_of_each(options.context)
    return options.micro_batch * token_bytes


def logit_bytes(model: ModelFile, micro_batch: int, logit_rows: int | None) -> int:
    embeddings = model.tensors.get("token_embd.weight")
    return _FLOAT_BYTES * min(micro_batch, logit_rows or micro_batch) * (embeddings.rows if embeddings else 0)


def draft_bytes(resolver: Resolver, settings: LlamaSettings, placement: Placement) -> Counter[str]:
    """A draft model is split like the model's own layers."""
    started = resolver.command.as_started(settings)
    draft = _model_named(started, *DRAFT_FLAGS)
    if not draft:
        return Counter()
    options = resolver.cache_options(settings)
    size_bytes = draft.tensor_bytes + compute_bytes(draft, options)
    size_bytes += sum(cache_bytes_by_layer(draft, Weights(draft).layer_count, options))
    return placement.by_device([(SHARED, size_bytes)])


def projector_bytes(command: LlamaCommand) -> int:
    """What a projector for images takes of the first GPU. No load log counts it among the buffers."""
    projector = _model_named(command, "--mmproj")
    return projector.tensor_bytes if projector and not command.value_of("--no-mmproj-offload") else 0


def _model_named(command: LlamaCommand, *flags: str) -> ModelFile | None:
    name = command.value_of(*flags)
    return _opened(Path(command.directory or "", name)) if name else None


@cache
def _opened(path: Path) -> ModelFile | None:
    with suppress(InputError):  # the server will say what is wrong with it
        return open_model(path)
    return None
