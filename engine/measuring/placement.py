"""The evidence for where threads and pages lie, as plain data that needs no kernel to read."""

from typing import Literal

import msgspec


class Observation(msgspec.Struct):
    """One level of evidence for where memory lies. When it is unavailable, the summary is the reason."""

    status: Literal["observed", "estimated", "unavailable"]
    summary: str
    details: dict[str, object] = {}


class PlacementEvidence(msgspec.Struct):
    requested: str
    topology: Observation
    policy: Observation
    pages: Observation
    traffic: Observation
    comparison: Observation

    def observations(self) -> list[tuple[str, Observation]]:
        return [(name, getattr(self, name)) for name in self.__struct_fields__[1:]]
