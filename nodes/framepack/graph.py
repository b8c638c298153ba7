"""What feeds the node now executing, where the graph shows it plainly."""

from typing import Any

from comfy_execution.graph_utils import is_link
from comfy_execution.progress import get_progress_state
from comfy_execution.utils import get_executing_context


def node_behind(*input_names: str) -> dict[str, Any]:
    """Follows these inputs upstream, one from each node. Gives a node with no class if the trail ends."""
    context, graph = get_executing_context(), get_progress_state().dynprompt
    link = [context.node_id, 0] if context else None
    for name in (*input_names, None):
        if not (link and is_link(link) and graph.has_node(link[0])):
            return {"class_type": None, "inputs": {}}
        node = graph.get_node(link[0])
        link = node["inputs"].get(name)
    return node
