import functools
import random

import pytest
from artist_graphs import CASES, Graph, graph_with
from miniatures import kit
from oricache.nodes.caching.reasons import Reason

# The published rule is far from the uncached result in any graph. Reined in, it is close enough to show a fault.
SETTINGS = {"tuned": {}, "paper": {"method": "paper", "start_percent": 0.25, "max_consecutive_skips": 2}}
SAME_PICTURE = {"two models", "PAG", "split schedule", "second pass"}  # as the plain graph's, or not comparable
ROUTINE = {None, Reason.DUE, Reason.PLANNED, Reason.WARM_UP, Reason.LAST, Reason.OUTSIDE_RANGE, Reason.SKIP_CAP}


@functools.cache
def plain(model):
    return Graph(model).run()


def check(graph, reference, method, records, cache_at=None):
    """Close to its own uncached run, and it either saves work or says why not."""
    records.clear()
    fidelity = kit.psnr(graph.model, graph.run(lambda m: kit.cached(m, **SETTINGS[method]), cache_at), reference)
    assert fidelity >= 30
    steps = [step for record in records for step in record.steps]
    explained = sum(step.reason not in ROUTINE for step in steps)
    assert sum(step.computed for step in steps) - explained <= 0.7 * len(steps)
    return fidelity


@pytest.mark.parametrize("case", CASES)
def test_case(trained, records, case):
    graph = graph_with(trained("flux"), case)
    reference = graph.run()
    for method in SETTINGS:
        for cache_at in {0, len(graph.model_nodes)}:
            fidelity = check(graph, reference, method, records, cache_at)
            if case not in SAME_PICTURE:  # a cache that lost the case's effect would land nearer the plain graph
                assert fidelity > kit.psnr(graph.model, plain(graph.model), reference) + 6
        saved = any(record.computed < len(record.steps) for record in records)
        assert saved or any(word in case and word in records[0].headline() for word in ("tiles", "windows"))


@pytest.mark.parametrize("case", ["ControlNet part-way", "prompt switch", "hook LoRA", "skip-layer guidance"])
def test_a_change_in_the_graph_is_computed_at_once(trained, method, records, case):
    graph_with(trained("flux"), case).run(lambda model: kit.cached(model, method=method, tau=20))
    assert Reason.CHANGED in {step.reason for step in records[0].steps}


# At most one of each group is mixed in: within a group, the host itself lets only one act.
GROUPS = [
    ["ControlNet", "ControlNet part-way", "Kontext reference", "two areas", "context windows", "tiles"],
    ["inpainting", "second pass", "split schedule"],
    ["prompt switch", "hook LoRA"],
    ["CFG drops to 1", "dual CFG"],
    ["skip-layer guidance", "PAG"],
    ["APG", "CFGZeroStar"],
    ["block hooks", "block hooks part-way"],
    ["LoRA"],
]


@pytest.mark.newest_only
@pytest.mark.parametrize("seed", range(8))
def test_random_mixes(trained, records, seed):
    chance = random.Random(seed)
    cases = [chance.choice(group) for group in chance.sample(GROUPS, 4)]
    graph = graph_with(trained("flux"), *sorted(cases, key=lambda case: case != "prompt switch"), seed=seed)
    reference = graph.run()
    for method in SETTINGS:
        check(graph, reference, method, records, chance.randint(0, len(graph.model_nodes)))
