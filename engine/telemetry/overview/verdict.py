"""The one sentence that names a machine's limit, and a line on what to do about it."""

from typing import NamedTuple

from rigtune.engine.telemetry.overview.modules import short_name
from rigtune.engine.telemetry.overview.scene import Scene

_WORKING_LOAD = 0.25
_LEANING_SHARE = 0.08  # of the weights, beyond an even share


class Verdict(NamedTuple):
    subject: str  # the sentence's first words, which are set in the colour of `place`
    predicate: str
    detail: str
    place: str = ""
    is_warning: bool = False

    @property
    def sentence(self) -> str:
        return f"{self.subject} {self.predicate}"


def verdict_of(scene: Scene, token_bytes: int | None = None) -> Verdict:
    """`token_bytes` is what the chosen model reads for each token."""
    if not scene.sample.cores:
        return _at_rest(scene, token_bytes)
    kind, name, place = scene.bottleneck
    match kind:
        case "idle":
            return _at_rest(scene, token_bytes)
        case "disk":
            detail = "The model does not fit in memory. A smaller file, more memory or a faster disk would help."
            return Verdict("The disk", "is the limit: the process keeps reading from it.", detail, is_warning=True)
        case "gpu":
            subject = name[0].upper() + name[1:]
            return Verdict(subject, "is the limit: it is busy most of the time.", "Tuning can move work to or from it.")
        case "heat":
            predicate = f"is the limit: DIMM {short_name(name)} is at this machine's throttle point."
            return Verdict("Heat", predicate, "Aim a fan along the DIMMs. No setting can make up for it.", place, True)
        case "no-traffic-reading":
            return _unseen(scene) if scene.sample.tokens or scene.sample.process else _at_rest(scene, token_bytes)
        case "no-ceiling":
            detail = "Measure this machine, so that its traffic has a ceiling to be compared with."
            return Verdict("Memory", f"reads {_total(scene)}, and may be the limit.", detail)
        case "maybe-memory":
            detail = "Its ceiling was measured on a busy machine. Measure again when it is idle, to be sure."
            return Verdict("Memory", f"is the likely limit: it reads {_total(scene)}.", detail)
        case "cores":
            return _cores(scene)
        case "one-memory":
            return _one_memory(scene, place)
        case "memory":
            detail = "Only fewer bytes for each token will help much: a smaller quant, or experts cached on a GPU."
            return Verdict("Memory bandwidth", f"is the limit: it runs at {_share(scene):.0%} of its ceiling.", detail)


def _total(scene: Scene) -> str:
    sign = "≈ " if scene.sample.bandwidth[0].is_estimated else ""
    return f"{sign}{scene.sample.total_bytes_per_second / 1e9:.1f} GB/s"


def _share(scene: Scene) -> float:
    return scene.sample.total_bytes_per_second / (scene.limits.total_bytes_per_second or 1)


def _at_rest(scene: Scene, token_bytes: int | None) -> Verdict:
    remarks = " ".join(scene.topology.remarks())
    findings = scene.diagnosis.findings if scene.diagnosis else []
    if empty := next((finding for finding in findings if finding.id == "empty-channels"), None):
        return Verdict("Empty memory channels", "are the limit of this machine.", empty.evidence, is_warning=True)
    if ceiling := scene.limits.total_bytes_per_second:
        least = "at least " if scene.limits.disturbed else ""
        detail = remarks or "Every token reads its weights from memory. Start a model to see how close it comes."
        if token_bytes:
            detail = f"Read from memory, the chosen model decodes at ≈ {ceiling / token_bytes:,.0f} tokens/s at most."
        return Verdict("Memory", f"sets the limit of this machine: it reads {least}{ceiling / 1e9:.1f} GB/s.", detail)
    node_count = len(scene.topology.allowed_memory_nodes)
    detail = remarks or scene.topology.describe()
    if node_count > 1:
        return Verdict(f"Memory on {node_count} nodes", "is the likely limit, so placement matters most.", detail)
    if len(scene.topology.nodes) == 1:  # its first remark says the same as the sentence
        detail = " ".join(["Placement offers no choice here.", *scene.topology.remarks()[1:]])
    return Verdict("One memory node", "is the likely limit, so threads matter most.", detail)


def _unseen(scene: Scene) -> Verdict:
    detail = "Run a model on the embedded engine, which estimates its own traffic."
    problem = scene.sample.unavailable.get("bandwidth")
    if problem and problem.unlockable:
        detail = "Unlock the counters to see whether memory is the limit."
    return Verdict("Memory", "is the likely limit, but its traffic cannot be read here.", detail)


def _cores(scene: Scene) -> Verdict:
    room = f"Memory runs at only {_share(scene):.0%} of its ceiling."
    if scene.sample.tokens and scene.sample.tokens.prompt_tps:
        return Verdict(
            "Arithmetic", "is the limit while a prompt is read.", f"{room} Tuning tries batches and threads."
        )
    if len(scene.sockets) == 1:
        return Verdict("The cores", "are the likely limit: memory has room.", f"{room} {_headroom(scene)}")
    return Verdict("The cores or the socket link", "are the likely limit.", f"{room} {_headroom(scene)}")


def _one_memory(scene: Scene, place: str) -> Verdict:
    subject = f"{scene.name_of(place).capitalize()}\N{RIGHT SINGLE QUOTATION MARK}s memory"
    held = scene.model_share(scene.node_ids_at(place))
    if held is None or not leans(scene, place):
        return Verdict(subject, "is the limit, while other memory has room.", _headroom(scene), place)
    others = [node.id for node in scene.topology.host_nodes if node.cpus and node.id not in scene.node_ids_at(place)]
    waiting = f"node {others[0]} waits" if len(others) == 1 else "the others wait"
    return Verdict(subject, f"is the limit: it holds {held:.0%} of the weights, so {waiting}.", _headroom(scene), place)


def leans(scene: Scene, place: str) -> bool:
    """Whether a node or a socket holds clearly more of the model than its share of the busy cores calls for."""
    node_ids = scene.node_ids_at(place)
    held = scene.model_share(node_ids)
    working = {core.node for core in scene.sample.cores if core.node is not None and (core.load or 0) > _WORKING_LOAD}
    if held is None or not working:
        return False
    return held > len(working.intersection(node_ids)) / len(working) + _LEANING_SHARE


def _headroom(scene: Scene) -> str:
    decode_tps = scene.sample.tokens.decode_tps if scene.sample.tokens else None
    if not decode_tps or not 0 < _share(scene) < 1:
        return "Tuning tries threads and placement."
    best_tps = float(f"{decode_tps / _share(scene):.2g}")  # more digits would flicker
    return (
        f"With all memory at its ceiling, decoding would reach ≈ {best_tps:g} tokens/s. Tuning finds how near it gets."
    )
