"""What is known of CPU models: their names, and how many memory channels a socket has."""

import re

# An Arm kernel gives no name, but the numbers of each core's designer and design.
_ARM_IMPLEMENTERS = {
    0x41: "Arm",
    0x42: "Broadcom",
    0x43: "Cavium",
    0x46: "Fujitsu",
    0x48: "HiSilicon",
    0x4E: "NVIDIA",
    0x51: "Qualcomm",
    0x61: "Apple",
    0x6D: "Microsoft",
    0x70: "Phytium",
    0xC0: "Ampere",
}
_ARM_PARTS = {
    (0x41, 0xD03): "Cortex-A53",
    (0x41, 0xD05): "Cortex-A55",
    (0x41, 0xD08): "Cortex-A72",
    (0x41, 0xD0B): "Cortex-A76",
    (0x41, 0xD0C): "Neoverse-N1",
    (0x41, 0xD40): "Neoverse-V1",
    (0x41, 0xD41): "Cortex-A78",
    (0x41, 0xD42): "Cortex-A78AE",
    (0x41, 0xD49): "Neoverse-N2",
    (0x41, 0xD4F): "Neoverse-V2",
    (0x41, 0xD80): "Cortex-A520",
    (0x41, 0xD81): "Cortex-A720",
    (0x41, 0xD83): "Neoverse-V3AE",
    (0x41, 0xD84): "Neoverse-V3",
    (0x41, 0xD85): "Cortex-X925",
    (0x41, 0xD87): "Cortex-A725",
    (0x41, 0xD8E): "Neoverse-N3",
    (0x43, 0x0AF): "ThunderX2",
    (0x46, 0x001): "A64FX",
    (0x48, 0xD01): "Kunpeng-920",
    (0xC0, 0xAC3): "AmpereOne",
    (0xC0, 0xAC4): "AmpereOne",
}
_SCALABLE = r"Xeon (Bronze|Silver|Gold|Platinum) [3-8]"
# Matched against a name without (R), (TM) and "CPU". The first match counts.
_CHANNELS = {
    r"Xeon (E3-1|E-2|W-1|[XL]34\d\d|63\d\dP)": 2,
    r"Xeon ([EXLW](5[56]|3[56])\d\d|E5-[12]4\d\d)": 3,
    r"Xeon (E5-[124]6\d\d|W-2[12]\d\d|w\d-2[45]\d\d)": 4,
    r"Core i7-[3-6][89]\d0[KX]?\b|Core i[79]-(7[89]|9[89]|109)\d0XE?\b": 4,
    rf"{_SCALABLE}([12]\d\d|3\d\dH)|Xeon W-3[12]\d\d": 6,
    rf"{_SCALABLE}[345]\d\d|Xeon (Max 94\d\d|W-33\d\d|w\d-3[45]\d\d|6[57]\d\d[PE](?!-B))": 8,
    r"Xeon 69\d\d[PE]": 12,
    r"Threadripper PRO": 8,
    r"Threadripper": 4,
    r"EPYC 4\w{3}": 2,
    r"EPYC 8\w{3}": 6,
    r"EPYC 7\w{3}": 8,
    r"EPYC 9\w{3}": 12,
}


def kernels_name(cpuinfo: str) -> str | None:
    found = re.search(r"^(?:model name|cpu)\s*: (.+)", cpuinfo, re.MULTILINE)
    return " ".join(found[1].split()) if found else None


def arm_name(cpuinfo: str) -> str | None:
    """Name each kind of core. One that is not listed keeps its number."""
    designs: dict[int, dict[str, None]] = {}  # by implementer, in order and without repeats
    implementer = None
    for field, digits in re.findall(r"^CPU (implementer|part)\s*: 0x([0-9a-f]+)", cpuinfo, re.MULTILINE):
        number = int(digits, 16)
        if field == "implementer":
            implementer = number
        elif implementer is not None:
            design = _ARM_PARTS.get((implementer, number), f"core {number:#x}")
            designs.setdefault(implementer, {})[design] = None
    names = [
        f"{_ARM_IMPLEMENTERS.get(implementer, f'Implementer {implementer:#x}')} {' + '.join(kinds)}"
        for implementer, kinds in designs.items()
    ]
    return " + ".join(names) or None


def memory_channels(cpu_name: str | None) -> int | None:
    """Of one socket, in channels of 64 bits. A board may wire fewer."""
    plain = " ".join(re.sub(r"\((R|TM)\)|\bCPU\b", " ", cpu_name or "", flags=re.IGNORECASE).split())
    return next((count for models, count in _CHANNELS.items() if re.search(models, plain, re.IGNORECASE)), None)
