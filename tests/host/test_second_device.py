"""Both nodes and both methods on a simulated GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from environment import ROOT

pytestmark = [pytest.mark.newest_only, pytest.mark.xdist_group("second device")]

PAPER = {"method": "paper", "tau": 20, "max_consecutive_skips": 2}
PAPER_VIDEO = {"method": "paper", "delta": 0.3}
CASES = {
    "tuned": ("picture", {}),
    "tuned, multistep": ("picture", {"sampler": "dpmpp_2m"}),
    "tuned, stored on the CPU": ("picture", {"cache_storage": "cpu"}),
    "tuned, calibrating": ("picture", {"calibrate": True}),
    "paper": ("picture", PAPER),
    "paper, stored on the CPU": ("picture", PAPER | {"cache_storage": "cpu"}),
    "FramePack, tuned": ("video", {"delta": 0.3}),
    "FramePack, paper": ("video", PAPER_VIDEO),
    "FramePack, paper, stored on the CPU": ("video", PAPER_VIDEO | {"cache_storage": "cpu"}),
}
WAITS = [
    "x.sum().item()", "float(x.sum())", "bool(x.any())", "x.tolist()", "x.cpu()", "cpu.copy_(x)", "x.to(cpu)",
    "x.equal(x)", "torch.allclose(x, x)", "x.nonzero()", "x[x > 0]", "x.unique()", "torch.where(x > 0)",
    "torch.linalg.solve(x + torch.eye(2, device=x.device), x)",
]  # fmt: skip
SPELLINGS = dict.fromkeys(WAITS, ["wait"]) | {  # noqa: RUF024
    "x + cpu": ["mixed devices"],
    "cpu[x.long()]": ["mixed devices"],
    "x.double()": ["float64"],
    "x * cpu.sum()": [],
    "x.to('cpu', non_blocking=True)": [],
}


@pytest.fixture(scope="module")
def seen():
    command = [sys.executable, Path(__file__).with_name("second_device_runs.py"), *map(json.dumps, (CASES, SPELLINGS))]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(ROOT / "tools")}, text=True)
    return json.loads(output.splitlines()[-1])


def waits(events):
    """The places that waited in each evaluation, and those that waited before or after the sampler's loop."""
    evaluations, outside = [], []
    current = outside
    for kind, place in events:
        if kind == "evaluation":
            evaluations.append(current := [])
        elif kind == "end":
            current = outside
        elif kind == "wait":
            current.append(place)
    return evaluations, outside


def test_the_device_notices_each_spelling(seen):
    assert seen["spellings"] == SPELLINGS


@pytest.mark.parametrize("case", CASES)
def test_a_run_keeps_to_a_gpus_rules_and_gives_the_cpus_result(seen, case):
    run = seen["runs"][case]
    assert {(kind, place) for kind, place in run["events"] if kind in ("mixed devices", "float64")} == set()
    assert run["error"] < 1e-3


# `paper` also waits for each tensor that it is told to store on the CPU.
@pytest.mark.parametrize("case", [case for case in CASES if "paper, stored" not in case])
def test_an_evaluation_waits_at_most_once(seen, case):
    events = seen["runs"][case]["events"]
    evaluations, outside = waits(events)
    assert len(evaluations) >= 12
    assert [places for places in evaluations if len(places) > 1] == []
    assert len(outside) <= 8 * events.count(["end", ""]) or "calibrating" in case  # which then reads its measurements
