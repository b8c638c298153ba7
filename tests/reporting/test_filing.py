"""Runs are found again behind ComfyUI's cache and its loops, and nothing of the artist's is kept."""

import gc
import importlib
import sys
import types

import nodes
import pytest
import torch
from environment import host_dir
from oricache.nodes.reporting import results


def times(runs):
    return [run["started"] for run in runs]


def test_a_cached_sampler_has_its_run_in_a_new_report_even_under_another_id(host, graph, records):
    del graph["report"]
    host.run(graph, "sampler")
    graph["renamed"], graph["report"] = graph.pop("sampler"), ("OriCacheReport", {"samples": ["renamed", 0]})
    host.run(graph, "report")
    assert len(records) == 1 and times(host.reported()) == [records[0].started]


@pytest.mark.parametrize("file", ["second", b"bytes", float("nan"), {(1, 2): 3}, torch.ones(2)], ids=repr)
def test_a_replaced_file_gives_a_new_run_in_place_of_the_old(host, graph, records, file):
    host.run(graph, "report")
    host.file = file
    host.run(graph, "report")
    assert times(host.reported()) == [records[1].started] and records[1].notes == []


def test_a_prompt_id_that_is_used_again_reports_one_run(host, graph, records):
    for _ in range(2):
        host.executor.reset()
        host.run(graph, "report", prompt_id="always the same")
    assert times(host.reported()) == [records[1].started]


def test_few_prompts_are_kept_and_a_run_lasts_while_it_is_used(host, graph, records, monkeypatch):
    monkeypatch.setattr(results, "_kept", {})
    monkeypatch.setattr(results, "KEPT_PROMPTS", 2)
    for steps in range(1, 6):
        graph["second"] = ("Sample", {"model": ["load", 0], "steps": steps, "after": ["sampler", 0]})
        host.run(graph | {"report": ("OriCacheReport", {"samples": ["second", 0]})}, "report")
    assert times(host.reported()) == [records[0].started] and len(results._kept) == 2


@pytest.fixture
def looped(graph, monkeypatch):
    """Three turns of ComfyUI's own test loop, which carries the latent and one more value."""
    package = types.ModuleType("testing_pack")
    package.__path__ = [str(host_dir() / "tests" / "execution" / "testing_nodes" / "testing-pack")]
    monkeypatch.setitem(sys.modules, package.__name__, package)
    flow = importlib.import_module("testing_pack.flow_control")
    for kind in (flow.TestWhileLoopOpen, flow.TestWhileLoopClose, Countdown):
        monkeypatch.setitem(nodes.NODE_CLASS_MAPPINGS, kind.__name__, kind)
    carried = {"initial_value0": ["count", 0], "initial_value1": ["sampler", 0], "initial_value2": ["count", 2]}
    return graph | {
        "open": ("TestWhileLoopOpen", {"condition": True, "initial_value0": 3}),
        "count": ("Countdown", {"left": ["open", 1]}),
        "sampler": ("Sample", graph["sampler"][1] | {"after": ["open", 2], "carried": ["open", 3]}),
        "close": ("TestWhileLoopClose", {"flow_control": ["open", 0], "condition": ["count", 1], **carried}),
        "report": ("OriCacheReport", {"samples": ["close", 1]}),
    }


class Countdown:
    RETURN_TYPES, FUNCTION, carried = ("INT", "BOOLEAN", "*"), "count", None

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"left": ("INT",)}}

    def count(self, left):
        return left - 1, left > 1, Countdown.carried


class Unprintable:
    def __repr__(self):
        raise RuntimeError


@pytest.mark.parametrize("carried", [{(1, 2): 3}, {1, 2}, Unprintable()], ids=["tuple key", "set", "unprintable"])
def test_a_loop_may_carry_anything(host, looped, records, monkeypatch, carried):
    monkeypatch.setattr(Countdown, "carried", carried)
    host.run(looped, "report")
    assert times(host.reported()) == [record.started for record in records]
    assert [(record.notes, record.computed < 12) for record in records] == [([], True)] * 3


def test_a_cached_loop_has_all_its_runs_in_a_new_report(host, looped, records):
    host.run(looped, "close")
    assert "close" in host.run(looped, "report")["execution_cached"]["nodes"]
    assert len(records) == 3 and times(host.reported()) == [record.started for record in records]

    looped["open"][1]["initial_value0"] = 2
    host.run(looped, "report")
    assert times(host.reported()) == [record.started for record in records[3:]] != []


def test_nothing_that_a_loop_carried_is_kept(host, looped):
    host.run(looped, "report")
    host.executor.reset()  # as Free cache does
    host.run({"load": looped["load"]}, "load")  # the host itself keeps its last execution
    gc.collect()
    assert [latent() for latent in host.latents] == [None] * 3
