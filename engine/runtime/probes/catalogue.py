"""Which probes there are, and which of them a model needs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rigtune.engine.model.kv_layout import GPU_KV_TYPES, KV_FORMATS
from rigtune.engine.model.layouts import LAYOUTS
from rigtune.engine.plan.forward_pass import Plan
from rigtune.engine.plan.operations import Attention, DeltaRule, GatedProject, Index
from rigtune.engine.runtime.probes import plans

# Of the squared error of the worst token, over its square. Rounding alone leaves under 1e-5.
_TOLERANCE = 1e-4
_QUANTISED_CACHE_TOLERANCE = 5e-3  # there the CPU rounds its queries to 8 bits, and a GPU does not
_EXPERTS_OPTIONS = {
    "held": {"expert_cache": "100%"},
    "cached": {"expert_cache": "30%", "stream_from": "off"},
    "streamed": {"stream_from": "1"},
}
_USUAL_HEADS = (plans.Heads(1, 64, 64, 0), plans.Heads(8, 128, 128, 0), plans.Heads(16, 576, 512, 512))


@dataclass(frozen=True)
class Probe:
    name: str
    layer: plans.Layer
    options: dict[str, Any] = field(default_factory=dict)  # settings of the GPU's run
    kv_type: str = "f16"
    prompt_tokens: int = 37
    excused_tokens: int = 0  # where a last bit can break a near tie the other way

    @property
    def tolerance(self) -> float:
        return _QUANTISED_CACHE_TOLERANCE if KV_FORMATS[self.kv_type].is_quantised else _TOLERANCE


def all_probes() -> list[Probe]:
    probes = [*_common(), _sparse_attention(), _recurrence(128), *_experts("Q4_K")]
    probes += [_attention(heads, kv_type) for heads in _USUAL_HEADS for kv_type in GPU_KV_TYPES]
    return probes + list(map(_products, LAYOUTS))


def probes_for(parts: Iterable[Plan], kv_type: str) -> list[Probe]:
    """Between them they run every kernel that one GPU's parts of a plan do."""
    operations = [op for part in parts for op in part.operations]
    probes = [*_common(), *(_products(linear.weight.type) for op in operations for linear in op.linears)]
    if routed := [op for op in operations if isinstance(op, GatedProject) and op.routing]:
        probes += _experts(routed[0].gate.weight.type)
    for op in operations:
        match op:
            case Attention():
                probes.append(_attention(plans.Heads.of(op), kv_type))
            case Index():
                probes.append(_sparse_attention())
            case DeltaRule():
                probes.append(_recurrence(op.head_columns))
    return list({probe.name: probe for probe in probes}.values())


def _common() -> list[Probe]:
    return [Probe("activations", plans.activations), Probe("norms and gates", plans.rows)]


def _products(weight_type: str) -> Probe:
    return Probe(f"{weight_type} products", partial(plans.products, weight_type=weight_type))


def _experts(weight_type: str) -> list[Probe]:
    layer = partial(plans.experts, weight_type=weight_type)
    return [
        Probe(f"{way} {weight_type} experts", layer, options, excused_tokens=2)
        for way, options in _EXPERTS_OPTIONS.items()
    ]


def _attention(heads: plans.Heads, kv_type: str) -> Probe:
    name = f"{kv_type} attention of {heads.per_kv_head} x {heads.key_columns} x {heads.value_columns}"
    return Probe(name, partial(plans.attention, heads=heads), kv_type=kv_type, prompt_tokens=140)


def _sparse_attention() -> Probe:
    return Probe("sparse attention", plans.sparse_attention, prompt_tokens=140, excused_tokens=3)


def _recurrence(columns: int) -> Probe:
    return Probe(f"delta net of {columns} columns", partial(plans.recurrence, columns=columns))
