"""What a check can conclude."""

from collections.abc import Iterable
from typing import Literal, get_args

import msgspec

Severity = Literal["high", "medium", "low"]


class Finding(msgspec.Struct):
    id: str
    severity: Severity
    evidence: str
    remedy: str


class Passed(msgspec.Struct):
    id: str
    evidence: str


class Unchecked(msgspec.Struct):
    id: str
    reason: str


Verdict = Finding | Passed | Unchecked


class Diagnosis(msgspec.Struct):
    findings: list[Finding]  # worst first
    passed: list[Passed]
    unchecked: list[Unchecked]

    @classmethod
    def of(cls, verdicts: Iterable[Verdict]) -> "Diagnosis":
        verdicts = list(verdicts)
        findings = [verdict for verdict in verdicts if isinstance(verdict, Finding)]
        return cls(
            sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity)),
            [verdict for verdict in verdicts if isinstance(verdict, Passed)],
            [verdict for verdict in verdicts if isinstance(verdict, Unchecked)],
        )
