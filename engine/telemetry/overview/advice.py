"""The numbered findings: the doctor's, and those that only the live readings show."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from rigtune.engine.base.units import format_bytes
from rigtune.engine.telemetry.actions import Action, without_command
from rigtune.engine.telemetry.doctor import gpus, memory
from rigtune.engine.telemetry.doctor.verdicts import Finding, Severity
from rigtune.engine.telemetry.monitor.series import clock
from rigtune.engine.telemetry.overview.modules import short_name
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.engine.telemetry.overview.verdict import leans

Step = Action | Literal["tune-placement", "tune-cache", "copy"]
Picture = Literal["heat", "weights", "vram"]

_RECENT_SECONDS = 3600  # for which a drop stays among the findings
_IDLE_VRAM_SHARE = 0.25
_SECONDS_PER_MEASUREMENT = 2  # a rough figure
_READ_LIVE = ("hot-dimms", "pcie-link", "gpu-throttle")  # the doctor's own look at these is soon out of date
_PLACEMENT_CHECKS = ("weights-on-wrong-node", "cached-model-on-wrong-node")
_USUAL_PLACES = {
    **dict.fromkeys(("low-bandwidth", "dimm-speed", "uneven-sockets", *_PLACEMENT_CHECKS), "socket 0"),
    **dict.fromkeys(("cpu-governor", "cpu-quota", "denied-cpus", "shared-cores"), "cores 0"),
}


class Advice(NamedTuple):
    id: str
    severity: Severity
    title: str
    evidence: str
    remedy: str
    step: Step
    place: str
    picture: Picture | None = None


def advice_of(scene: Scene) -> list[Advice]:
    """Worst first. A finding's number is its place in this list, from 1."""
    found = [*_heat(scene), *_drops(scene), *_leaning(scene), *_idle_vram(scene), *_unmeasured(scene)]
    verdicts = [verdict for gpu in scene.sample.gpus for verdict in gpus.check_card(gpu)]
    findings = [verdict for verdict in verdicts if isinstance(verdict, Finding)]
    superseded = {*_READ_LIVE, *(advice.id for advice in found)}
    if scene.diagnosis:
        findings += [finding for finding in scene.diagnosis.findings if finding.id not in superseded]
    found += map(_from_doctor, findings)
    return sorted(found, key=lambda advice: get_args(Severity).index(advice.severity))


def measuring_seconds(scene: Scene) -> int:
    measurements = len(scene.topology.allowed_memory_nodes) ** 2 + len(scene.topology.cores).bit_length() + 1
    return _SECONDS_PER_MEASUREMENT * measurements


def _from_doctor(finding: Finding) -> Advice:
    place = finding.place or _USUAL_PLACES.get(finding.id, "system")
    remedy = without_command(finding.remedy, finding.action)
    return Advice(
        finding.id, finding.severity, finding.title, finding.evidence, remedy, finding.action or "copy", place
    )


def _heat(scene: Scene) -> Iterator[Advice]:
    point = scene.limits.throttle_celsius
    finding = memory.heat(scene.sample, point)
    hottest = scene.sample.hottest_dimm()
    if not isinstance(finding, Finding) or not hottest or not hottest.celsius:
        return
    name = f"DIMM {short_name(hottest.label)}"
    advice = _from_doctor(finding)._replace(title=f"{name} is hot", picture="heat")
    if point:
        margin = round(point - hottest.celsius)
        title = f"{name} is {margin} °C from throttling" if margin > 0 else f"{name} is at its throttle point"
        advice = advice._replace(title=title, evidence=f"It has throttled at {point:.0f} °C.")
    yield advice


def _drops(scene: Scene) -> Iterator[Advice]:
    """The latest, and a throttle before any other."""
    recent = [drop for drop in scene.drops if scene.sample.time - drop.began_at < _RECENT_SECONDS]
    drop = max(recent, key=lambda drop: (drop.is_memory_throttle, drop.began_at), default=None)
    if not drop or not drop.before_bytes_per_second:
        return
    lost = 1 - drop.after_bytes_per_second / drop.before_bytes_per_second
    title = f"{scene.name_of(drop.place).capitalize()} lost {lost:.0%} of its bandwidth"
    evidence = f"{clock(scene.sample.time - drop.began_at)} ago: {drop.describe()}"
    if drop.is_memory_throttle:
        yield Advice("dimm-throttle", "high", title, evidence, memory.COOLING, "soak", drop.place)
    else:
        yield Advice("bandwidth-drop", "medium", title, evidence, "", "check-again", drop.place)


def _leaning(scene: Scene) -> Iterator[Advice]:
    if not scene.model_bytes or scene.bottleneck.kind == "idle":
        return
    node = max(scene.model_bytes, key=lambda node: scene.model_bytes[node])
    if leans(scene, f"node {node}"):
        evidence = "Other nodes wait for it."
        remedy = "A row split or a mirror gives each its own share."
        title = f"The weights lean to node {node}"
        yield Advice("leaning", "medium", title, evidence, remedy, "tune-placement", f"node {node}", "weights")


def _idle_vram(scene: Scene) -> Iterator[Advice]:
    """Only while a model runs whose weights are partly in host memory."""
    cards = [card for card in scene.cards if card.reading and card.reading.memory_total_bytes and card.idle_bytes]
    idle_bytes = sum(card.idle_bytes or 0 for card in cards)
    total_bytes = sum(card.reading.memory_total_bytes or 0 for card in cards if card.reading)
    if not scene.sample.tokens or not cards or idle_bytes < _IDLE_VRAM_SHARE * total_bytes:
        return
    if sum(scene.model_bytes.values()) < _IDLE_VRAM_SHARE * idle_bytes:
        return
    title = f"{format_bytes(idle_bytes)} of VRAM is idle"
    evidence = "It could hold more of the model, and spare the memory bus."
    place = max(cards, key=lambda card: card.idle_bytes or 0).place
    yield Advice("idle-vram", "low", title, evidence, "", "tune-cache", place, "vram")


def _unmeasured(scene: Scene) -> Iterator[Advice]:
    if scene.origin != "live" or not scene.diagnosis:
        return
    remedy = f"Measuring takes about {measuring_seconds(scene)} s."
    if not scene.limits.total_bytes_per_second:
        evidence = "Decoding is as fast as memory can be read, and that has not been measured."
        yield Advice("unmeasured", "low", "The ceiling is unknown", evidence, remedy, "measure", "socket 0")
    elif scene.limits.disturbed:
        evidence = "It was measured on a busy machine. Stop other work first."
        yield Advice("unmeasured", "low", "The ceiling may be higher", evidence, remedy, "measure", "socket 0")
