"""Runs prompts through ComfyUI's own executor, in this process."""

import copy
import itertools
import json
import weakref
from types import SimpleNamespace

import execution
import folder_paths
import nodes
import pytest
from miniatures import kit
from oricache.nodes.patch_model import OriCachePatchModel
from oricache.nodes.report import OriCacheReport
from oricache.nodes.reporting import store

_ids = itertools.count()


def node_class(function, returns, **attributes):
    inputs = classmethod(lambda _: {"optional": dict.fromkeys(function.__code__.co_varnames, ("*",))})
    members = {"INPUT_TYPES": inputs, "RETURN_TYPES": returns, "FUNCTION": "run", "run": staticmethod(function)}
    return type(function.__name__, (), members | attributes)


class Host:
    """`latents` refers weakly to each that a Sample node made, and `file` is what the Load node's fingerprint gives."""

    def __init__(self, model):
        self.latents, self.file, self.sent = [], "first", []
        self.server = SimpleNamespace(client_id=None, last_node_id=None, send_sync=lambda *news: self.sent.append(news))
        arguments = {"lru": 0, "ram": 0, "ram_inactive": 0}
        self.executor = execution.PromptExecutor(self.server, execution.CacheType.CLASSIC, arguments)

        def Load():
            return (model,)

        def Sample(model, steps, after=None, carried=None):
            latent = kit.sample(model, steps, batch=1, size=(8, 8))
            self.latents.append(weakref.ref(latent))
            self.last = latent.numpy().copy()
            return ({"samples": latent},)

        self.classes = {
            "Load": node_class(Load, ("MODEL",), IS_CHANGED=staticmethod(lambda: self.file)),
            "Sample": node_class(Sample, ("LATENT",)),
            "OriCachePatchModel": OriCachePatchModel,
            "OriCacheReport": OriCacheReport,
        }

    def run(self, prompt, *ends, prompt_id=None):
        """`prompt` gives each node as its class and its inputs. Returns the messages, by event."""
        graph = {key: {"class_type": kind, "inputs": copy.copy(inputs)} for key, (kind, inputs) in prompt.items()}
        self.executor.execute(graph, prompt_id or f"prompt {next(_ids)}", {}, list(ends))
        return dict(self.executor.status_messages)

    def output(self, node):
        assert self.executor.success, self.executor.status_messages[-1]
        return self.executor.history_result["outputs"][node]

    def reported(self, node="report"):
        return json.loads(self.output(node)["json"][0])["runs"]


@pytest.fixture
def host(trained, monkeypatch, tmp_path):
    made = Host(trained("flux"))
    for name, kind in made.classes.items():
        monkeypatch.setitem(nodes.NODE_CLASS_MAPPINGS, name, kind)
    monkeypatch.setattr(folder_paths, "temp_directory", str(tmp_path))
    monkeypatch.setattr(store, "server", lambda: made.server)
    return made


@pytest.fixture
def graph():
    return {
        "load": ("Load", {}),
        "patch": ("OriCachePatchModel", {"model": ["load", 0], "tau": 3.0}),
        "sampler": ("Sample", {"model": ["patch", 0], "steps": 12}),
        "report": ("OriCacheReport", {"samples": ["sampler", 0]}),
    }
