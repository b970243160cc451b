"""What other hardware would do for decoding: the same case, with more of one thing."""

import re
from dataclasses import replace

from rigtune.engine.base.units import counted, format_bytes
from rigtune.engine.machine.arrangement import arrange
from rigtune.engine.machine.memory.channels import populations
from rigtune.engine.tuning.prediction.case import Case
from rigtune.engine.tuning.prediction.findings import Upgrade
from rigtune.engine.tuning.prediction.gpu_share import cards_of, filling, rough_share
from rigtune.engine.tuning.prediction.rates.cards import Card
from rigtune.engine.tuning.prediction.supply import Supply

_GRADES_MTS = {  # JEDEC's
    "DDR3": (1066, 1333, 1600, 1866),
    "DDR4": (2133, 2400, 2666, 2933, 3200),
    "DDR5": (4400, 4800, 5200, 5600, 6000, 6400),
}
_SAME_GRADE_MTS = 10  # firmware writes 2666 or 2667
_ONE_GRADE = 1.1
_FIRST_GPU = Card(0, "GPU", 24 * 2**30)
_FOR_TWO_SOCKETS = re.compile(r"Xeon.*(E5-[24]|Bronze|Silver|Gold|Platinum|[XEL]5\d{3})|EPYC [79]\w{3}(?!\w*P)")


def upgrades_of(case: Case, decode_tps: float) -> list[Upgrade]:
    """`decode_tps` is the case's corrected speed, and each upgrade's is corrected alike."""
    upgrades = [_channels(case), _dimms(case), _socket(case), _vram(case)]
    uncorrected_tps = case.decode_tps()
    for upgrade in upgrades:
        if upgrade.decode_tps:
            upgrade.gain = upgrade.decode_tps / uncorrected_tps - 1
            upgrade.decode_tps = decode_tps * (1 + upgrade.gain)
    return upgrades


def _with_memory_faster(case: Case, factor: float) -> float:
    supply = case.decode_supply
    return case.decode_tps(replace(supply, bytes_per_second=factor * supply.bytes_per_second))


def _channels(case: Case) -> Upgrade:
    sockets = populations(case.rates.topology)
    channels = sum(socket.channels or 0 for socket in sockets)
    filled = sum(socket.filled_channels or 0 for socket in sockets)
    if not filled or not all(socket.channels for socket in sockets):
        note = "Unavailable: the memory slots cannot be read. rigtune doctor says why."
        return Upgrade("channels", "Fill every memory channel", note=note)
    if filled >= channels:
        return Upgrade("channels", "Fill every memory channel", note=f"All {channels} are filled.")
    slots = ", ".join(slot for socket in sockets for slot in socket.slots_to_fill)
    return Upgrade(
        "channels",
        f"Fill {counted(channels - filled, 'empty memory channel')}",
        _with_memory_faster(case, channels / filled),
        note=f"{filled} of {channels} are filled." + (f" Add {slots}." if slots else ""),
    )


def _dimms(case: Case) -> Upgrade:
    dimms = case.rates.topology.dimms
    speeds = [speed for dimm in dimms if (speed := dimm.configured_mts or dimm.rated_mts)]
    if not speeds or dimms[0].type not in _GRADES_MTS:
        note = "About one grade. The DIMMs' own speed is unavailable."
        return Upgrade("dimms", "DIMMs 10% faster", _with_memory_faster(case, _ONE_GRADE), note=note)
    now = min(speeds)
    rated = min(dimm.rated_mts or now for dimm in dimms)
    faster = [grade for grade in _GRADES_MTS[dimms[0].type] if grade > now + _SAME_GRADE_MTS]
    note = f"They run at {now} MT/s. The CPU and the board must allow more."
    if rated > now + _SAME_GRADE_MTS:
        return Upgrade("dimms", f"DIMMs at their rated {rated} MT/s", _with_memory_faster(case, rated / now), note=note)
    if not faster:
        return Upgrade("dimms", "Faster DIMMs", note=f"{now} MT/s is the fastest standard {dimms[0].type}.")
    return Upgrade("dimms", f"{dimms[0].type}-{faster[0]} DIMMs", _with_memory_faster(case, faster[0] / now), note=note)


def _socket(case: Case) -> Upgrade:
    topology = case.rates.topology
    if len(topology.packages) == 1:
        if not _FOR_TWO_SOCKETS.search(topology.cpu_name or "") and not topology.virtual:
            return Upgrade("socket", "A second socket", note="This CPU is not one that works in pairs.")
        supply = case.decode_supply
        doubled = Supply(2 * supply.cores, 2 * supply.bytes_per_second)
        note = "With as many cores and as much memory as the first, in a row split."
        return Upgrade("socket", "A second socket", case.decode_tps(doubled), note=note)
    used = set(map(topology.socket_of, {thread.node for thread in case.arrangement.decode}))
    if len(used) == len(topology.packages):
        return Upgrade("socket", "A second socket", note=f"All {len(used)} sockets are at work.")
    settings = replace(case.settings, placement="row-split", nodes=None, cores="physical", threads=None)
    everywhere = replace(case, arrangement=arrange(topology, replace(settings, batch_threads=None)))
    note = "It is there already: use --placement row-split, without --nodes."
    return Upgrade("socket", "The second socket", everywhere.decode_tps(), note=note)


def _vram(case: Case) -> Upgrade:
    cards = cards_of(case.settings, case.rates.cards) or tuple(case.rates.cards)
    if case.share.layers and not case.decode_cost().host_bytes:
        return Upgrade("vram", "More VRAM", note="The whole model is on the GPUs.")
    if cards and not case.share.layers:
        change = "The GPUs that are here" if len(cards) > 1 else "The GPU that is here"
        note = "Use --gpu-layers auto --expert-cache auto."
    elif cards:
        change = f"Another {cards[0].name}, for {format_bytes(cards[0].memory_bytes)} more VRAM"
        cards = (*cards, cards[0])
        note = "With all that fits on the GPUs."
    else:
        cards = (_FIRST_GPU,)
        change = "A GPU with 24 GiB"
        note = "With all that fits on it."
    share = rough_share(case.demand, filling(case.settings), cards)
    larger = replace(case, share=share)
    if not share.layers:
        return Upgrade("vram", change, note="Not one layer would fit.")
    if all(card.bytes_per_second for card in cards):
        return Upgrade("vram", change, larger.decode_tps(), note=note)
    if not larger.decode_cost().host_bytes:
        return Upgrade("vram", change, note="The whole model would fit, so the GPU's own speed would decide.")
    return Upgrade("vram", change, larger.decode_tps(), note=f"{note} At most: the GPU's own time is not counted.")
