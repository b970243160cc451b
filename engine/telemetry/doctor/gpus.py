"""Checks of the GPUs' links and clocks."""

from collections.abc import Iterator

from rigtune.engine.telemetry.doctor.survey import Survey
from rigtune.engine.telemetry.doctor.verdicts import Finding, Passed, Unchecked, Verdict
from rigtune.engine.telemetry.readings import GpuReading

_LOADED = 0.2  # an idle GPU slows its link to save power


def check(survey: Survey) -> Iterator[Verdict]:
    sample = survey.observed.sample
    for gpu in sample.gpus:
        yield _link(gpu)
        if serious := [reason for reason in gpu.throttle_reasons or () if reason != "power cap"]:
            evidence = f"GPU {gpu.index} is held back by {', '.join(serious)}."
            yield Finding("gpu-throttle", "medium", evidence, "Check its airflow and its power cables.")
    read = {gpu.bus_id for gpu in sample.gpus}
    for listed in survey.topology.gpus:
        if listed.bus_id not in read:
            problem = sample.unavailable.get("gpus", "Only NVIDIA's driver is read.")
            yield Unchecked("pcie-link", f"{listed.name} at {listed.bus_id} has no readings. {problem}")


def _link(gpu: GpuReading) -> Verdict:
    name = f"GPU {gpu.index} ({gpu.name})"
    if not (gpu.link_generation and gpu.max_link_generation and gpu.link_width and gpu.max_link_width):
        return Unchecked("pcie-link", f"{name} does not report its link.")
    link = f"PCIe {gpu.link_generation} x{gpu.link_width}"
    narrow, slow = gpu.link_width < gpu.max_link_width, gpu.link_generation < gpu.max_link_generation
    if not narrow and not slow:
        return Passed("pcie-link", f"{name} runs at its best, {link}.")
    if (gpu.load or 0) < _LOADED:
        return Unchecked("pcie-link", f"{name} is idle, at {link}. Run the doctor again while it works.")
    return Finding(
        "pcie-link",
        "high" if narrow else "medium",
        f"Under load, {name} runs at {link} of a possible PCIe {gpu.max_link_generation} x{gpu.max_link_width}.",
        "Reseat it in a slot wired for all its lanes, without a riser, and check the BIOS for bifurcation."
        if narrow
        else "Set the slot's link speed to Auto in the BIOS, and try without a riser.",
    )
