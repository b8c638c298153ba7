"""Turns a workflow as the editor saves it into a prompt for the server, with no browser."""

import json
from pathlib import Path
from typing import Any

_WIDGETS = ("INT", "FLOAT", "STRING", "BOOLEAN", "COMBO", "COMFY_DYNAMICCOMBO_V3")


def read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8"))


def _widget_values(node: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """By position, as the editor reads them. A widget newer than the file takes its default."""
    saved, values = iter(node.get("widgets_values") or ()), {}
    for group, names in schema["input_order"].items():
        for name in names if group != "hidden" else ():
            kind, *details = schema["input"][group][name]
            options = details[0] if details else {}
            if isinstance(kind, list) or kind in _WIDGETS:
                values[name] = next(saved, options.get("default"))
                if options.get("control_after_generate"):
                    next(saved, None)
    return values


def to_prompt(workflow: dict[str, Any], schemas: dict[str, Any]) -> dict[str, Any]:
    """`schemas` is the server's /object_info. Handles flat graphs, as the shipped ones are."""
    sources = {link[0]: [str(link[1]), link[2]] for link in workflow["links"]}
    prompt = {}
    for node in workflow["nodes"]:
        if not node["type"].endswith("Note"):
            linked = {slot["name"]: sources[slot["link"]] for slot in node["inputs"] if slot.get("link")}
            inputs = _widget_values(node, schemas[node["type"]]) | linked
            prompt[str(node["id"])] = {"class_type": node["type"], "inputs": inputs}
    return prompt
