"""A queued graph as plain data: its wires, and a digest of each node with all that feeds it.

The host may serve a sampler from its cache long after it ran, even under another id. The digest finds its runs again.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from comfy_execution.graph_utils import is_link
from comfy_execution.progress import get_progress_state
from comfy_execution.utils import get_executing_context

PATCH_NODE, PIPE_NODE = "OriCachePatchModel", "OriCachePatchPipe"
PATCH_NODES = (PATCH_NODE, PIPE_NODE)  # the host tells two equal ones apart by their ids
COMPARE_NODE, REPORT_NODE = "OriCacheCompare", "OriCacheReport"

Nodes = dict[str, dict[str, Any]]  # in the API's format


def _hash(value: Any) -> str | None:
    """None for NaN or an object, which to the host equals nothing in another prompt."""
    try:
        text = json.dumps(value, sort_keys=True, allow_nan=False, default=bytes.hex)
    except (TypeError, ValueError, RecursionError):
        return None
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


class Prompt:
    """Keeps none of the nodes' values."""

    def __init__(self, prompt_id: str, nodes: Nodes) -> None:
        self.id = prompt_id
        self.kinds = {key: node.get("class_type") for key, node in nodes.items()}
        # Of what else the host looks at, such as the file that a node loads.
        self.fingerprints = {key: _hash(node["is_changed"]) for key, node in nodes.items() if "is_changed" in node}
        self._sources = {
            key: [value[0] for value in node.get("inputs", {}).values() if is_link(value) and value[0] in nodes]
            for key, node in nodes.items()
        }
        self.digests: dict[str, str] = {}
        for key in self.upstream(nodes):
            inputs = {
                name: [self.digests.get(value[0]), value[1]] if is_link(value) else _hash(value) or prompt_id
                for name, value in nodes[key].get("inputs", {}).items()
            }
            kind, fingerprint = self.kinds[key], self.fingerprints.get(key, "none") or prompt_id
            self.digests[key] = _hash([kind, kind in PATCH_NODES and key, fingerprint, inputs]) or prompt_id

    def upstream(self, ends: Iterable[str], wanted: Callable[[str], bool] = lambda _: True) -> Iterator[str]:
        """These nodes and all that feeds them, each after its own sources. It stops at nodes that are not `wanted`."""
        waiting = [(end, False) for end in ends if end in self.kinds][::-1]
        seen = set()
        while waiting:  # no recursion, as a chain may be longer than Python's stack
            current, ready = waiting.pop()
            if ready:
                yield current
            elif current not in seen and wanted(current):
                seen.add(current)
                waiting += [(current, True), *((source, False) for source in reversed(self._sources[current]))]


def executing() -> tuple[str, str] | None:
    """The node now executing, as two nodes of the queued graph: the one that the editor shows, and its origin.

    They differ for a loop's copy, whose origin is the node that made the copy.
    """
    if not (context := get_executing_context()):
        return None
    graph = get_progress_state().dynprompt
    shown, origin = graph.get_display_node_id(context.node_id), graph.get_real_node_id(context.node_id)
    return shown if shown in graph.original_prompt else origin, origin


def running_digest(ignored: str) -> str | None:
    """Stands for the node now executing and all that feeds it, less one input. A loop's copy has none."""
    context, nodes = get_executing_context(), get_progress_state().dynprompt.original_prompt
    if not context or context.node_id not in nodes:
        return None
    node = nodes[context.node_id]
    blanked = node | {"inputs": node["inputs"] | {ignored: None}}
    return Prompt(context.prompt_id, nodes | {context.node_id: blanked}).digests[context.node_id]
