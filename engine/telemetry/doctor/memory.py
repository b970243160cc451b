"""Checks of memory channels, speed and heat."""

from collections.abc import Iterator

from rigtune.engine.base.units import counted, format_bytes
from rigtune.engine.machine.memory.channels import Population, populations
from rigtune.engine.telemetry.doctor.survey import Survey
from rigtune.engine.telemetry.doctor.verdicts import Finding, Passed, Severity, Unchecked, Verdict
from rigtune.engine.telemetry.readings import MachineSample, Unavailable

_HEALTHY_SHARE = 0.6  # of the theoretical peak; reads usually reach 70 to 90%
_LOWEST_REPORTED_THROTTLE_CELSIUS = 66
_MARGIN_CELSIUS = 3
COOLING = "Aim a fan along the DIMMs or raise the chassis fans' speed."


def check(survey: Survey) -> Iterator[Verdict]:
    sockets = populations(survey.topology)
    if sockets:
        yield from _channels(sockets)
        yield from _balance(sockets)
    elif survey.topology.dimms:
        yield Unchecked("empty-channels", "The slots' names do not tell their sockets.")
    else:
        yield Unchecked("empty-channels", survey.observed.slots_problem, survey.observed.slots_action)
    yield _bandwidth(sockets, survey)
    yield _speed(survey)
    yield heat(survey.observed.sample, survey.observed.throttle.celsius if survey.observed.throttle else None)
    if drop := survey.observed.throttle:
        if survey.observed.cured:
            yield Passed("dimm-throttle", "Memory throttled once, and did not in the last soak.")
        else:
            yield Finding("dimm-throttle", "high", drop.describe(), COOLING, "soak", drop.place)


def _channels(sockets: list[Population]) -> Iterator[Verdict]:
    for socket in sockets:
        channels = socket.channels
        filled = socket.filled_channels
        name = f"Socket {socket.socket}"
        if channels is None or filled is None:
            slots = f"{counted(len(socket.dimms), 'DIMM')} and {counted(len(socket.empty_slots), 'empty slot')}"
            yield Unchecked("empty-channels", f"{name} has {slots}, but its number of channels is unknown.")
        elif filled < channels:
            most = "" if socket.channel_bytes or not filled else "at most "
            where = "the slots that the board's manual gives for one per channel, if it wires that many"
            if len(socket.slots_to_fill) == channels - filled:
                where = ", ".join(socket.slots_to_fill)
            yield Finding(
                "empty-channels",
                "high",
                f"{name} has DIMMs on {most}{filled} of {channels} channels, so {filled / channels:.0%} of the "
                "bandwidth that it could have.",
                f"Add {counted(channels - filled, 'matching DIMM')}, in {where}.",
                place=f"socket {socket.socket}",
            )
        elif socket.channel_bytes:
            yield Passed("empty-channels", f"{name} has DIMMs on all {channels} channels.")
        else:
            enough = (
                f"{name} has enough DIMMs for {channels} channels, but the slots' names do not tell which they use."
            )
            yield Unchecked("empty-channels", enough)


def _balance(sockets: list[Population]) -> Iterator[Verdict]:
    same = "Give every channel the same number and size of DIMMs. Memory beyond the smallest channel's is slower."
    for socket in sockets:
        sizes = sorted(set((socket.channel_bytes or {}).values()) or {dimm.size_bytes for dimm in socket.dimms})
        count = len(socket.dimms)
        channels = socket.channels or 1
        place = f"socket {socket.socket}"
        if len(sizes) > 1:
            held = " and ".join(map(format_bytes, sizes))
            what = "channels" if socket.channel_bytes else "DIMMs"
            yield Finding(
                "uneven-channels", "medium", f"Socket {socket.socket} has {what} of {held}.", same, place=place
            )
        elif not socket.channel_bytes and count > channels and count % channels:
            evidence = f"Socket {socket.socket} has {count} DIMMs on {channels} channels."
            yield Finding("uneven-channels", "medium", evidence, same, place=place)
    totals = [sum(dimm.size_bytes for dimm in socket.dimms) for socket in sockets]
    if len(set(totals)) > 1:
        evidence = f"The sockets hold {' and '.join(map(format_bytes, totals))}."
        yield Finding("uneven-sockets", "medium", evidence, "Move DIMMs until the sockets match.")


def _bandwidth(sockets: list[Population], survey: Survey) -> Verdict:
    measured = survey.observed.bandwidth
    peaks = [socket.peak_bytes_per_second for socket in sockets if socket.dimms]
    if not measured:
        return Unchecked("low-bandwidth", "Bandwidth has not been measured.", "measure")
    if measured.is_disturbed:
        reason = "Bandwidth was measured on a busy machine, so it may read low. Stop other work."
        return Unchecked("low-bandwidth", reason, "measure")
    if measured.threads < len(survey.topology.cores):
        reason = f"Bandwidth was measured on {measured.threads} of {len(survey.topology.cores)} cores."
        limited = survey.topology.denied_cpus or survey.topology.cpu_quota
        return Unchecked("low-bandwidth", reason, None if limited else "measure")
    reads = f"Measured reads are {measured.ceiling_bytes_per_second / 1e9:.1f} GB/s"
    if not peaks or not all(peaks):
        return Unchecked("low-bandwidth", f"{reads}, but the theoretical peak needs the DIMMs' channels and speed.")
    peak = sum(filter(None, peaks))
    share = measured.ceiling_bytes_per_second / peak
    evidence = f"{reads}: {share:.0%} of the theoretical {peak / 1e9:.1f} GB/s of the filled channels."
    if share >= _HEALTHY_SHARE:
        return Passed("low-bandwidth", evidence)
    return Finding(
        "low-bandwidth",
        "medium",
        evidence,
        "If bandwidth still rises at the last thread count, the cores or CCDs are the limit. Otherwise, in the BIOS "
        "turn channel interleaving on, and memory mirroring and power saving off.",
    )


def _speed(survey: Survey) -> Verdict:
    known = [dimm for dimm in survey.topology.dimms if dimm.rated_mts and dimm.configured_mts]
    if not survey.topology.dimms:
        return Unchecked("dimm-speed", survey.observed.slots_problem, survey.observed.slots_action)
    if not known:
        untold = "The rated and configured speeds are not both listed."
        if survey.observed.slots_action:  # these DIMMs came from the error-correction driver
            untold += " The firmware's table needs root."
        return Unchecked("dimm-speed", untold, survey.observed.slots_action)
    # Firmware rounds the two figures differently, as 2666 and 2667.
    slow = [dimm for dimm in known if (dimm.configured_mts or 0) < 0.99 * (dimm.rated_mts or 0)]
    if not slow:
        return Passed("dimm-speed", f"All {counted(len(known), 'DIMM')} run at their rated speed.")
    return Finding(
        "dimm-speed",
        "medium",
        f"{len(slow)} of {len(known)} DIMMs run below their rating, such as {slow[0].describe()}.",
        "Set the memory frequency in the BIOS to the highest that it offers. The CPU's own limit, a second DIMM on a "
        "channel or one slower module can hold it down.",
    )


def heat(sample: MachineSample, point: float | None) -> Verdict:
    """`point` is the temperature at which this machine has begun to throttle."""
    if not (hottest := sample.hottest_dimm()):
        problem = sample.unavailable.get("dimms", Unavailable("There is no reading."))
        return Unchecked.because("hot-dimms", problem)
    thresholds: list[tuple[Severity, float | None, str]] = [
        ("high", point and point - _MARGIN_CELSIUS, f"this machine began to throttle at {point or 0:.0f} °C"),
        ("high", hottest.limit_celsius, f"its sensor's alarm is at {hottest.limit_celsius or 0:.0f} °C"),
        (
            "medium",
            None if point else _LOWEST_REPORTED_THROTTLE_CELSIUS,
            f"some machines throttle from {_LOWEST_REPORTED_THROTTLE_CELSIUS} °C, and this one's point is not known",
        ),
    ]
    reading = f"The hottest DIMM, {hottest.label}, is at {hottest.celsius:.0f} °C"
    for severity, celsius, meaning in thresholds:
        if celsius and (hottest.celsius or 0) >= celsius:
            return Finding("hot-dimms", severity, f"{reading}; {meaning}.", COOLING, "soak", f"dimm {hottest.label}")
    return Passed("hot-dimms", f"{reading}.")
