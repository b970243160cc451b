"""What is told of a selected part: its facts, and the charts of its past."""

from collections.abc import Callable
from typing import NamedTuple

from rigtune.engine.base.idlist import format_ids
from rigtune.engine.base.units import counted, format_bytes
from rigtune.engine.machine.cores import grouped
from rigtune.engine.telemetry.monitor.interpretation import describe_gpu, describe_process
from rigtune.engine.telemetry.monitor.series import PANELS, Series
from rigtune.engine.telemetry.overview.modules import channels_of, describe_population, short_name
from rigtune.engine.telemetry.overview.scene import Scene
from rigtune.engine.telemetry.overview.subjects import Subject, describe_cache, subject


class Details(NamedTuple):
    title: str
    facts: list[str]
    subjects: list[Subject]
    has_matrix: bool = False  # the node-to-node matrix says more about it


def details_of(scene: Scene, place: str) -> Details:
    kind, _, name = place.partition(" ")
    title, facts, subjects, has_matrix = _KINDS[kind](scene, name)
    notes = [each.note for each in subjects if not each.series]
    facts = [fact for fact in dict.fromkeys([*facts, *notes]) if fact]
    return Details(title, facts, [each for each in subjects if each.series], has_matrix)


def _within(scene: Scene, place: str) -> Callable[[Series], bool]:
    """A socket's series, with those of its nodes. A node that is a whole socket has that socket's too."""
    node_ids = scene.node_ids_at(place)
    sockets = [f"socket {socket}" for socket in scene.sockets]
    places = {place, *(f"node {node}" for node in node_ids)}
    places.update(socket for socket in sockets if node_ids and scene.node_ids_at(socket) == node_ids)
    return lambda series: series.place in places


def _bus(scene: Scene, socket: str) -> Details:
    within = _within(scene, f"socket {socket}")
    facts = [describe_population(scene, int(socket))]
    if ceiling := scene.limits.ceilings.get(f"socket {socket}"):
        facts.append(f"Its ceiling is {'at least ' if scene.limits.disturbed else ''}{ceiling / 1e9:.1f} GB/s.")
    if scene.sample.bandwidth:
        facts.append(f"Traffic is {scene.sample.bandwidth[0].source}.")
    subjects = [
        subject(scene, "Bandwidth", "GB/s", "bandwidth", keep=within),
        subject(scene, "DIMMs", "°C", "dimms", keep=within)._replace(note=""),
    ]
    return Details(f"Memory bus of socket {socket}", facts, subjects, has_matrix=True)


def _cores(scene: Scene, socket: str) -> Details:
    topology = scene.topology
    cores = scene.cores_of(int(socket))
    cpus = {cpu for core in cores for cpu in core.cpus}
    facts = [topology.cpu_name or "", f"{counted(len(cores), 'core')} with {counted(len(cpus), 'thread')}."]
    for group in grouped(cores, lambda core: core.l3):
        index = group[0].l3
        size_bytes = topology.l3_domains[index].size_bytes if index is not None else None
        cache = f"{format_bytes(size_bytes)} of L3" if size_bytes else "Cache size unavailable"
        facts.append(f"{cache}: CPUs {format_ids(cpu for core in group for cpu in core.cpus)}.")
    if slow := sum(core.efficiency for core in cores):
        facts.append(f"{slow} are efficiency cores, drawn small.")
    if barred := cpus.difference(topology.allowed_cpus):
        facts.append(f"This process may not use CPUs {format_ids(barred)}. Unusable cores are hollow.")
    places = {f"node {core.node}" for core in cores}
    subjects = [
        subject(scene, "Load", "%", "load", keep=lambda series: series.place in places),
        subject(scene, "Clock", "GHz", "clocks", keep=lambda series: series.place in places),
        subject(scene, "L3 hits, all sockets", "%", "cache_hit_rate"),
    ]
    return Details(f"Cores of socket {socket}", facts, subjects)


def _slots(scene: Scene, socket: str) -> Details:
    number = int(socket) if socket.isdecimal() else None
    facts = [slot.describe() for slot in scene.topology.slots if slot.socket == number]
    unchecked = scene.diagnosis.unchecked if scene.diagnosis else []
    if not facts:
        facts = [check.reason_for_window for check in unchecked if check.id == "empty-channels"]
    title = "Modules on no known socket" if number is None else f"Modules of socket {socket}"
    return Details(title, facts, [subject(scene, "DIMMs", "°C", "dimms", keep=_within(scene, f"socket {socket}"))])


def _dimm(scene: Scene, label: str) -> Details:
    facts = []
    subjects = [subject(scene, "Temperature", "°C", "dimms", keep=lambda series: series.name == label)]
    for socket in (*scene.sockets, None):
        modules = [module for channel in channels_of(scene, socket) for module in channel if module.label == label]
        for slot, sensor in modules:
            if slot:
                facts.append(f"{slot.describe()}.")
            if slot and slot.channel:
                facts.append(f"Channel {short_name(slot.channel)}.")
            if sensor:
                reading = "no reading" if sensor.celsius is None else f"{sensor.celsius:.0f} °C"
                facts.append(f"Sensor {sensor.label}: {reading}, {sensor.source}.")
            if sensor and sensor.limit_celsius:
                facts.append(f"Its alarm is at {sensor.limit_celsius:.0f} °C.")
        if modules and socket is not None:
            within = _within(scene, f"socket {socket}")
            subjects.append(subject(scene, "Bandwidth", "GB/s", "bandwidth", keep=within)._replace(note=""))
    return Details(f"DIMM {short_name(label)}", facts, subjects)


def _node(scene: Scene, number: str) -> Details:
    node = next(node for node in scene.topology.nodes if node.id == int(number))
    size = "Size unavailable" if node.memory_bytes is None else format_bytes(node.memory_bytes)
    distances = ", ".join(f"{distance} to node {other}" for other, distance in node.distances.items())
    facts = [f"{size}, CPUs {format_ids(node.cpus) or 'none'}.", f"Distances: {distances or 'unavailable'}."]
    if node.id not in scene.topology.allowed_memory_nodes:
        facts.append("Weights cannot be placed here.")
    if scene.sample.process:
        facts.append(describe_process(scene.sample.process))
    within = _within(scene, f"node {number}")
    subjects = [
        subject(scene, "Bandwidth", "GB/s", "bandwidth", keep=within),
        subject(scene, "Model's pages", "GiB", "pages", keep=within),
        subject(scene, "Free memory", "GiB", "free", keep=within),
    ]
    return Details(f"Node {number}", facts, subjects, has_matrix=True)


def _gpu(scene: Scene, bus_id: str) -> Details:
    card = next(card for card in scene.cards if card.gpu.bus_id == bus_id)
    uuid = card.gpu.uuid or (card.reading and card.reading.uuid)
    facts = [f"{card.gpu.describe()}.", uuid or ""]
    if card.reading:
        facts.append(describe_gpu(card.reading))
    if card.holding and card.holding.layers:
        facts.append(f"It serves layers {format_ids(card.holding.layers)}.")
    if card.hit_rate is not None and scene.sample.experts:
        facts.append(describe_cache(scene.sample.experts))

    def own(series: Series) -> bool:
        return series.place == card.place

    subjects = [
        subject(scene, "Load", "%", "gpus", keep=own),
        subject(scene, "The engine, on all GPUs", "%", "gpu_work"),
        subject(scene, "PCIe", "GB/s", "gpus", keep=own),
        subject(scene, "The engine's PCIe, on all GPUs", "GB/s", "gpu_work"),
        subject(scene, "VRAM", "GiB", "gpus", keep=own),
        subject(scene, "Power", "W", "gpus", keep=own),
        subject(scene, "Temperature", "°C", "gpus", keep=own),
    ]
    return Details(f"GPU {card.gpu.index}", facts, subjects)


def _link(scene: Scene, _: str) -> Details:
    distances = scene.topology.socket_distances()
    facts = [f"Sockets {one} and {other}: distance {far or 'unknown'}." for (one, other), far in distances.items()]
    facts.append("On the firmware's scale, a node's own memory is at 10.")
    return Details("Between sockets", facts, [subject(scene, "Sent", "GB/s", "links")], has_matrix=True)


def _system(scene: Scene, _: str) -> Details:
    sample = scene.sample
    facts = [scene.topology.describe(), *scene.topology.remarks()]
    if sample.process:
        facts.append(describe_process(sample.process))
    facts += [f"{PANELS.get(panel, panel)}: {why.for_window()}" for panel, why in sample.unavailable.items()]
    subjects = [subject(scene, "The process", "CPUs", "process"), subject(scene, "Disk reads", "MB/s", "process")]
    return Details("System", facts, subjects)


_KINDS: dict[str, Callable[[Scene, str], Details]] = {
    "socket": _bus,
    "cores": _cores,
    "slots": _slots,
    "dimm": _dimm,
    "node": _node,
    "gpu": _gpu,
    "link": _link,
    "system": _system,
}
