"""What a check can conclude."""

from collections.abc import Iterable
from typing import Literal, get_args

import msgspec

from rigtune.engine.base.events import Event
from rigtune.engine.base.units import counted
from rigtune.engine.machine.topology import Topology
from rigtune.engine.telemetry.actions import Action, for_terminal, for_window, without_command
from rigtune.engine.telemetry.readings import Bandwidth, Unavailable

Severity = Literal["high", "medium", "low"]
# Scripts go by a check's id. People are shown its subject.
TITLES = {
    "empty-channels": "Memory channels",
    "uneven-channels": "Balance of channels",
    "uneven-sockets": "Balance of sockets",
    "low-bandwidth": "Memory bandwidth",
    "dimm-speed": "DIMM speed",
    "hot-dimms": "DIMM temperature",
    "dimm-throttle": "Memory throttling",
    "numa-balancing": "NUMA balancing",
    "zone-reclaim": "Zone reclaim",
    "huge-pages": "Huge pages",
    "cpu-governor": "CPU governor",
    "swap": "Swap",
    "cpu-quota": "CPU quota",
    "denied-cpus": "Allowed CPUs",
    "denied-memory": "Allowed memory",
    "pcie-link": "GPU link",
    "gpu-throttle": "GPU throttling",
    "shared-cores": "Threads and cores",
    "weights-on-wrong-node": "Placement of weights",
    "cached-model-on-wrong-node": "Placement of the cached model",
    "far-gpu": "Distance to the GPU",
}


class _Check(msgspec.Struct):
    id: str

    @property
    def title(self) -> str:
        return TITLES.get(self.id, self.id)  # a recording may come from a later Rigtune


class Finding(_Check):
    severity: Severity
    evidence: str
    remedy: str
    action: Action | None = None
    place: str | None = None  # such as "socket 0", "node 1", "dimm A1" or "gpu 0000:3b:00.0"


class Passed(_Check):
    evidence: str


class Unchecked(_Check):
    reason: str
    action: Action | None = None

    @property
    def reason_for_window(self) -> str:
        return for_window(self.reason, self.action)

    @classmethod
    def because(cls, check_id: str, problem: Unavailable) -> "Unchecked":
        return cls(check_id, without_command(str(problem), problem.action), problem.action)


Verdict = Finding | Passed | Unchecked


class Diagnosis(msgspec.Struct):
    findings: list[Finding]  # worst first
    passed: list[Passed]
    unchecked: list[Unchecked]

    @classmethod
    def of(cls, verdicts: Iterable[Verdict], replayed: bool) -> "Diagnosis":
        """Words each verdict's action. Nothing that Rigtune can do here would reach a replayed machine."""
        diagnosis = cls([], [], [])
        for verdict in verdicts:
            if isinstance(verdict, Passed):
                diagnosis.passed.append(verdict)
                continue
            action = None if replayed else verdict.action
            if isinstance(verdict, Finding):
                remedy = for_terminal(verdict.remedy, action)
                diagnosis.findings.append(msgspec.structs.replace(verdict, remedy=remedy, action=action))
            else:
                diagnosis.unchecked.append(Unchecked(verdict.id, for_terminal(verdict.reason, action), action))
        diagnosis.findings.sort(key=lambda finding: get_args(Severity).index(finding.severity))
        return diagnosis

    def describe(self) -> str:
        made = len(self.findings) + len(self.passed)
        not_made = f"{len(self.unchecked)} of {counted(made + len(self.unchecked), 'check')} could not be made"
        if not self.findings:
            if self.unchecked:
                return f"Incomplete: {not_made}. The other {made} found no problem."
            return f"All {made} checks passed."
        found = f"{counted(len(self.findings), 'problem')} found"
        return f"{found}, and {not_made}." if self.unchecked else f"{found} in {counted(made, 'check')}."


class Examination(Event, tag="examination", frozen=True):
    """What is known of a machine beside its samples."""

    topology: Topology
    diagnosis: Diagnosis
    bandwidth: Bandwidth | None = None
