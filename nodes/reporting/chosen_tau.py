"""A τ that Compare chose holds only for the settings that it tried."""

from dataclasses import fields

from comfy_execution.graph_utils import is_link

from .prompt import COMPARE_NODE, Nodes
from .record import Record


def note_other_settings(record: Record, nodes: Nodes, patch_node: str | None) -> None:
    source = nodes[patch_node]["inputs"].get("tau") if patch_node in nodes else None
    if not (source and is_link(source)) or nodes[source[0]]["class_type"] != COMPARE_NODE:
        return
    tried = nodes[source[0]]["inputs"]
    differing = [
        one.name
        for one in fields(record.settings)
        if one.name not in ("tau", "calibrate", "cache_storage")
        and not is_link(value := tried.get(one.name, one.default))
        and value != getattr(record.settings, one.name)
    ]
    if differing:
        record.note(
            f"τ comes from OriCache Compare, which tried it with another {' and '.join(differing)}, "
            "so its sheet does not hold here. Set the two nodes alike."
        )
