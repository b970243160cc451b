"""Colours that read on light and dark themes alike. A colour always comes with a label."""

from rigtune.engine.machine.topology import Topology

PROMPT, DECODE, CONFIRMATION, NEUTRAL = "#d9822b", "#2f7ed8", "#2e9e6b", "#8a8f98"
ALARM = "#d1495b"
_NODES = ("#2f7ed8", "#d9822b", "#2e9e6b", "#b457c9", "#d1495b", "#1fa6b3", "#a39412", "#7a6ff0")


def nth(index: int) -> str:
    return _NODES[index % len(_NODES)]


def node_colour(node_id: int | None, topology: Topology) -> str:
    ids = [node.id for node in topology.nodes]  # which may be sparse, such as 0 and 8
    return nth(ids.index(node_id)) if node_id in ids else NEUTRAL
