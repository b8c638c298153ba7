"""Patch Pipe."""

from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from comfy.model_patcher import ModelPatcher
from oricache.nodes.host.patch import is_patched
from oricache.nodes.patch_model import OriCachePatchModel
from oricache.nodes.patch_pipe import OriCachePatchPipe
from prompt_kit import PIPE, node, run

Named = namedtuple("Named", "text model")


@dataclass(frozen=True, slots=True)
class Frozen:
    model: object


CONTAINERS = {
    "dict": (lambda model: OrderedDict(model=model), lambda pipe: pipe["model"]),
    "named tuple": (lambda model: Named("", model), lambda pipe: pipe.model),
    "object": (lambda model: SimpleNamespace(params=(model, 1)), lambda pipe: pipe.params[0]),
    "frozen": (Frozen, lambda pipe: pipe.model),
    "nested": (lambda model: [{("a", 1): (None, [model])}], lambda pipe: pipe[0]["a", 1][1][0]),
    "bare": (lambda model: model, lambda pipe: pipe),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_the_copy_has_the_cache_and_the_pipe_is_left_as_it_was(trained, name):
    pack, unpack = CONTAINERS[name]
    pipe = pack(model := trained("flux"))
    patched = OriCachePatchPipe.execute(pipe)[0]
    assert type(patched) is type(pipe) and is_patched(unpack(patched))
    assert unpack(pipe) is model and not is_patched(model)


def test_all_else_is_shared_and_a_model_that_occurs_twice_stays_one(trained):
    encoder = SimpleNamespace(patcher=ModelPatcher(torch.nn.Linear(1, 1), "cpu", "cpu"))
    pipe = {"model": trained("flux"), "again": [trained("flux")], "refiner": trained("sd35"), "clip": encoder}
    pipe |= {"positive": [[torch.zeros(1), {}]], "itself": pipe}
    patched = OriCachePatchPipe.execute(pipe)[0]
    assert patched["model"] is patched["again"][0] and is_patched(patched["model"]) and is_patched(patched["refiner"])
    assert patched["clip"] is encoder and patched["positive"] is pipe["positive"]


@pytest.mark.parametrize("pipe", [None, "text", {"model": "a name"}, (torch.zeros(1),)])
def test_a_pipe_with_no_model_passes_through_with_a_note(pipe):
    output = OriCachePatchPipe.execute(pipe)
    assert output[0] is pipe and "no model in this pipe" in output.ui["text"][0]


def test_the_note_reaches_the_history():
    outputs = run({"empty": node("BigContext"), "patch": node(PIPE, pipe="@empty")}, "patch")
    assert "no model in this pipe" in outputs["patch"]["text"][0]


def test_a_pipe_that_cannot_be_copied_runs_uncached_but_a_bad_setting_is_an_error(trained):
    class Stubborn(dict):
        def __copy__(self):
            raise TypeError

    output = OriCachePatchPipe.execute(pipe := Stubborn(model=trained("flux")))
    assert output[0] is pipe and "could not copy" in output.ui["text"][0]
    with pytest.raises(ValueError, match="start_percent"):
        OriCachePatchPipe.execute(pipe, start_percent=0.9, end_percent=0.1)


def test_its_widgets_are_patch_models():
    assert OriCachePatchPipe.INPUT_TYPES()["optional"] == OriCachePatchModel.INPUT_TYPES()["optional"]
