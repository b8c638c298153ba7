"""torch.compile, fp8 weights and offloading."""

import itertools

import comfy.model_management
import comfy.ops
import comfy.sd
import pytest
import torch
from comfy_extras.nodes_torch_compile import TorchCompileModel
from miniatures import kit, untrained

STEPS = 14


def quick(model):
    return kit.sample(model, STEPS, batch=1, size=(8, 8))


@pytest.fixture
def graphs(monkeypatch):
    """The stock node, with a back end that counts compilations, and the matrix products that its graphs run."""
    counts, compile_ = {"compiled": 0, "products": 0}, torch.compile

    def backend(graph, _, **__):
        counts["compiled"] += 1
        products = sum("linear" in str(node.target) for node in graph.graph.nodes)

        def run(*args):
            counts["products"] += products
            return graph(*args)

        return run

    monkeypatch.setattr(torch, "compile", lambda model, **options: compile_(model, **options | {"backend": backend}))
    yield counts
    torch.compiler.reset()


@pytest.mark.parametrize("order", ["compile first", "cache first", "after an uncached run"])
def test_compiled_models_really_skip_and_do_not_recompile(graphs, method, records, order):
    def compiled(model):
        return TorchCompileModel.execute(model, "inductor")[0]

    def cached(model):
        return kit.cached(model, method=method, tau=20, max_consecutive_skips=2)

    model = untrained.build("FLUX.1-dev", depth=1, depth_single_blocks=1)
    expected = quick(cached(model))
    if order == "cache first":
        both = compiled(cached(model))
    else:
        both = compiled(model)
        if order == "after an uncached run":
            quick(both)
        both = cached(both)

    seen = [dict(graphs)]
    result = kit.sample(both, STEPS, batch=1, size=(8, 8), callback=lambda *_: seen.append(dict(graphs)))
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=0)
    assert seen[-1]["compiled"] == seen[2]["compiled"] > 0
    ran = [now["products"] - before["products"] > 15 for before, now in itertools.pairwise(seen)]
    assert ran == [step.computed for step in records[-1].steps]
    assert not all(ran)


def test_fp8_weights(method, records):
    path = str(kit.WEIGHTS / "flux.safetensors")
    model = kit.with_shift(comfy.sd.load_diffusion_model(path, {"dtype": torch.float8_e4m3fn}), 0.4)
    assert model.model.diffusion_model.single_blocks[0].linear1.weight.dtype == torch.float8_e4m3fn
    result = quick(kit.cached(model, method=method, start_percent=0.25, max_consecutive_skips=2))
    assert kit.psnr(model, result, quick(model)) > 30
    assert records[0].computed < STEPS


def test_a_skipped_step_loads_no_offloaded_block(method, records, monkeypatch):
    """But for the first block's modulation, which is part of the probe."""
    model = kit.load("flux")
    expected = quick(kit.cached(model, method=method))
    model.unpatch_model(model.offload_device)
    model.patch_model(model.load_device, lowvram_model_memory=1)
    monkeypatch.setattr(comfy.model_management, "load_models_gpu", lambda *_, **__: None)
    names = {module: name for name, module in model.model.diffusion_model.named_modules()}
    loaded, cast = [set()], comfy.ops.cast_bias_weight

    def watching(module, *args, **kwargs):
        if "_blocks." in names[module] and getattr(module, "weight", None) is not None:
            loaded[-1].add(names[module])
        return cast(module, *args, **kwargs)

    monkeypatch.setattr(comfy.ops, "cast_bias_weight", watching)
    patched = kit.cached(model, method=method)
    result = kit.sample(patched, STEPS, batch=1, size=(8, 8), callback=lambda *_: loaded.append(set()))
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=0)
    assert records[-1].computed < STEPS
    for step, modules in zip(records[-1].steps, loaded, strict=False):
        probe = {"double_blocks.0.img_mod.lin", "double_blocks.0.txt_mod.lin"}
        assert len(modules) > 20 if step.computed else modules <= probe
