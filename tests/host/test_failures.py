"""An error of ours never costs the job. Cancels and the model's own errors pass through."""

import itertools

import comfy.model_management
import pytest
import torch
from miniatures import kit, video_kit
from oricache.nodes.caching.engine import Engine
from oricache.nodes.caching.paper.history import History
from oricache.nodes.caching.paper.oricache import OriCache
from oricache.nodes.caching.reasons import Reason
from oricache.nodes.caching.tuned.plan import Planner
from oricache.nodes.caching.tuned.tracker import Tracker
from oricache.nodes.host import adapter, setup
from oricache.nodes.host.blocks import memory
from oricache.nodes.host.blocks.stack import StackPass
from oricache.nodes.host.calls import Call
from oricache.nodes.host.neighbours import widgets
from oricache.nodes.host.neighbours.caches import Rivals
from oricache.nodes.host.neighbours.counters import Counters
from oricache.nodes.host.pieces import Pieces
from oricache.nodes.host.profiles import Calibration

pytestmark = pytest.mark.fails_open


def sample(model, **options):
    return kit.sample(model, 20, batch=2, **options)


def break_from(monkeypatch, owner, name, call=0, error=RuntimeError):
    calls, working = itertools.count(), getattr(owner, name)

    def broken(*args, **kwargs):
        if next(calls) >= call:
            raise error("injected")
        return working(*args, **kwargs)

    monkeypatch.setattr(owner, name, broken)


def named(value):
    return getattr(value, "__name__", str(value)).rpartition(".")[2]


EITHER = [
    (widgets, "in_graph"), (widgets, "in_objects"), (Rivals, "__init__"), (Rivals, "watching"), (Rivals, "in_pass"),
    (Counters, "after_computing"), (adapter, "why_off"), (setup, "trajectory_of"), (Pieces, "piece_of"),
    (Call, "signatures"), (Engine, "begin"), (Engine, "decide"), (Engine, "observe"), (Engine, "commit"),
]  # fmt: skip
TUNED = [(setup, "solver_of"), (setup, "switches_of"), (setup, "streams_of"), (Planner, "plan"), (Tracker, "advance")]
PAPER = [(OriCache, "signal"), (StackPass, "_enter"), (StackPass, "_leave"), (History, "add")]


@pytest.mark.parametrize(
    ("method", "owner", "name"),
    [*(("tuned", *part) for part in EITHER + TUNED), *(("paper", *part) for part in EITHER + PAPER)],
    ids=named,
)
def test_a_part_that_fails_leaves_the_uncached_picture_and_a_note(trained, records, monkeypatch, method, owner, name):
    model, small = trained("sd35"), {"steps": 8, "batch": 1, "size": (8, 8)}
    break_from(monkeypatch, owner, name)
    assert kit.sample(kit.cached(model, method=method), **small).equal(kit.sample(model, **small))
    (record,) = records
    assert record.status == "finished" and record.computed == len(record.steps) == 8
    assert "RuntimeError: injected" in record.notes[0] and Reason.FAILED.value in record.headline()


@pytest.mark.parametrize(
    ("owner", "name", "call"), [(Engine, "forecast", 9), (Engine, "commit", 12), (Engine, "begin", 15)], ids=named
)
def test_a_failure_after_some_skips_leaves_a_close_picture(trained, method, records, monkeypatch, owner, name, call):
    model = trained("sd35")
    intact = kit.psnr(model, sample(kit.cached(model, method=method)), sample(model))
    break_from(monkeypatch, owner, name, call, comfy.model_management.OOM_EXCEPTION)
    assert kit.psnr(model, sample(kit.cached(model, method=method)), sample(model)) > min(intact - 1, 40)
    record = records[-1]
    assert record.computed < len(record.steps) == 20 and record.steps[-2].reason is Reason.FAILED
    assert len(record.notes) == 1


def test_a_measurement_or_a_memory_estimate_that_fails_costs_nothing_else(trained, records, monkeypatch):
    model = trained("sd35")
    expected = sample(kit.cached(model, method="paper"))
    break_from(monkeypatch, Calibration, "add")
    break_from(monkeypatch, memory, "_held_bytes")
    assert sample(kit.cached(model, method="paper")).equal(expected)
    assert sample(kit.cached(model, calibrate=True)).equal(sample(model)) and "injected" in records[-1].notes[0]


def test_a_video_is_finished_too(records, monkeypatch):
    model = video_kit.load()
    break_from(monkeypatch, Planner, "plan")
    assert video_kit.sample(model, 2, steps=8, delta=0.3).equal(video_kit.sample(model, 2, steps=8, delta=0))
    assert len(records[0].steps) == 16 and "injected" in str(records[0].notes)


@pytest.mark.parametrize(
    "error", [ValueError, torch.OutOfMemoryError, comfy.model_management.InterruptProcessingException]
)
def test_the_models_own_error_passes_through_at_once(trained, method, records, monkeypatch, error):
    model = trained("sd35")
    break_from(monkeypatch, model.model.diffusion_model.joint_blocks[-1], "forward", 3, error)
    with pytest.raises(error, match="injected"):
        sample(kit.cached(model, method=method))
    assert records[0].status == "stopped" and records[0].computed == 3 and not records[0].notes


def test_a_cancel_within_our_own_code_passes_through(trained, method, records, monkeypatch):
    cancel = comfy.model_management.InterruptProcessingException
    break_from(monkeypatch, Engine, "decide", 6, cancel)
    with pytest.raises(cancel):
        sample(kit.cached(trained("sd35"), method=method))
    assert not records[0].notes
