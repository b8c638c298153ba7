"""Prompts, written briefly."""

import uuid
from types import SimpleNamespace

import execution
from oricache.nodes.prompts.graph import Graph
from oricache.nodes.prompts.survey import survey

PATCH, PIPE = "OriCachePatchModel", "OriCachePatchPipe"
EULER = {"steps": 12, "sampler_name": "euler"}
FILE = "flux.safetensors"


def node(kind, **inputs):
    """An input given as "@name" or "@name.1" is a wire."""

    def value(given):
        if not (isinstance(given, str) and given.startswith("@")):
            return given
        source, _, slot = given[1:].partition(".")
        return [source, int(slot or 0)]

    return {"class_type": kind, "inputs": {name: value(given) for name, given in inputs.items()}}


def prompt(**nodes):
    return {"load": node("UNETLoader", unet_name=FILE, weight_dtype="default"), **nodes}


def samplers(nodes):
    return {one["id"]: one for one in survey(Graph(nodes))["samplers"]}


def run(nodes, end="sampler"):
    server = SimpleNamespace(client_id=None, last_node_id=None, send_sync=lambda *_: None)
    executor = execution.PromptExecutor(server, execution.CacheType.CLASSIC, {"lru": 0, "ram": 0, "ram_inactive": 0})
    executor.execute(nodes, str(uuid.uuid4()), {}, [end])
    assert executor.success, executor.status_messages[-1]
    return executor.history_result["outputs"]
