"""Context windows that stay in place are cached. Those that move would leave a skip behind fewer steps."""

import itertools

import pytest
import torch
from artist_graphs import Graph, context_windows, drawn_latent
from comfy.patcher_extension import WrappersMP
from miniatures import kit


def with_windows(model, schedule):
    graph = Graph(model)
    context_windows(graph, schedule)
    return graph


@pytest.mark.parametrize("schedule", ["standard_static", "batched"])
def test_comfyuis_static_windows_get_the_usual_saving(trained, records, schedule):
    graph = with_windows(trained("flux"), schedule)
    assert kit.psnr(graph.model, graph.run(kit.cached), graph.run()) > 45
    assert records[0].computed == 13 and not records[0].notes


@pytest.mark.parametrize("schedule", ["standard_uniform", "looped_uniform"])
@pytest.mark.parametrize("first_step", [0, 14])
def test_comfyuis_moving_windows_skip_nothing_and_say_why(trained, records, schedule, first_step):
    graph = with_windows(trained("flux"), schedule)
    graph.stages = lambda graph, sample, sigmas: sample(drawn_latent(graph.model, 1), sigmas[first_step:])
    assert graph.run(lambda model: kit.cached(model, tau=6)).equal(graph.run())
    assert "windows move" in records[0].headline() and "static" in records[0].notes[0]


@pytest.mark.parametrize("how", ["rolled", "cut elsewhere"])
def test_so_do_another_packs(trained, records, how):
    def windowed(model):
        steps = itertools.count()

        def wrapper(executor, network, conds, x, sigma, options):
            move = 2 * (next(steps) % 3)
            shift, cut = (move, 8) if how == "rolled" else (0, 6 + move)
            parts = [executor(network, conds, part, sigma, options) for part in x.roll(shift, 2).tensor_split([cut], 2)]
            return [torch.cat(pieces, 2).roll(-shift, 2) for pieces in zip(*parts, strict=True)]

        model = model.clone()
        model.add_wrapper_with_key(WrappersMP.CALC_COND_BATCH, "windows", wrapper)
        return model

    model = trained("sd35")
    assert kit.sample(kit.cached(windowed(model)), 20).equal(kit.sample(windowed(model), 20))
    assert "windows move" in records[0].headline()
