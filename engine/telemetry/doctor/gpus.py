"""Checks of the GPUs' links and clocks."""

from collections.abc import Iterator

from rigtune.engine.base.idlist import format_ids
from rigtune.engine.telemetry.doctor.survey import Survey
from rigtune.engine.telemetry.doctor.verdicts import Finding, Passed, Unchecked, Verdict
from rigtune.engine.telemetry.readings import GpuReading

_LOADED = 0.2  # an idle GPU slows its link to save power


def check(survey: Survey) -> Iterator[Verdict]:
    sample = survey.observed.sample
    for gpu in sample.gpus:
        yield from check_card(gpu)
    read = {gpu.bus_id for gpu in sample.gpus}
    if unread := [gpu for gpu in survey.topology.gpus if gpu.bus_id not in read]:
        which = unread[0].title if len(unread) == 1 else f"GPUs {format_ids(gpu.index for gpu in unread)}"
        problem = sample.unavailable.get("gpus", "Only NVIDIA's driver is read.")
        yield Unchecked("pcie-link", f"Nothing is read from {which}. {problem}")


def check_card(gpu: GpuReading) -> Iterator[Verdict]:
    yield _link(gpu)
    if serious := [reason for reason in gpu.throttle_reasons or () if reason != "power cap"]:
        evidence = f"GPU {gpu.index} is held back by {', '.join(serious)}."
        remedy = "Check its airflow and its power cables."
        yield Finding("gpu-throttle", "medium", evidence, remedy, place=f"gpu {gpu.bus_id}")


def _link(gpu: GpuReading) -> Verdict:
    name = f"GPU {gpu.index} ({gpu.name})"
    if not (gpu.link_generation and gpu.max_link_generation and gpu.link_width and gpu.max_link_width):
        return Unchecked("pcie-link", f"{name} does not report its link.")
    link = f"PCIe {gpu.link_generation} x{gpu.link_width}"
    narrow = gpu.link_width < gpu.max_link_width
    slow = gpu.link_generation < gpu.max_link_generation
    if not narrow and not slow:
        return Passed("pcie-link", f"{name} runs at its best, {link}.")
    if (gpu.load or 0) < _LOADED:
        return Unchecked("pcie-link", f"{name} is idle, at {link}. Give it some work.", "check-again")
    return Finding(
        "pcie-link",
        "high" if narrow else "medium",
        f"Under load, {name} runs at {link} of a possible PCIe {gpu.max_link_generation} x{gpu.max_link_width}.",
        "Move it to a PCIe connector wired for all its lanes, without a riser, and check the BIOS for bifurcation."
        if narrow
        else "Set its PCIe link speed to Auto in the BIOS, and try without a riser.",
        place=f"gpu {gpu.bus_id}",
    )
