"""What a check finds. Speed is evidence, and decides none: it depends on what else the machine is doing."""

import re
from collections import Counter
from typing import Literal

import msgspec

Status = Literal["passed", "failed", "unavailable"]


class Check(msgspec.Struct, frozen=True):
    id: str
    title: str
    status: Status
    evidence: str

    @classmethod
    def of(cls, title: str, status: Status | bool, evidence: str) -> "Check":
        if isinstance(status, bool):
            status = "passed" if status else "failed"
        return cls(re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-"), title, status, evidence)


def summary_of(checks: list[Check]) -> str:
    counts = Counter(check.status for check in checks)
    return f"{counts['passed']} passed, {counts['failed']} failed, {counts['unavailable']} unavailable."


def rate(bytes_per_second: float) -> str:
    return f"{bytes_per_second / 1e9:.1f} GB/s"
