import sys
import types
from functools import partial

import comfy.model_management
import comfy.nested_tensor
import paper_oracle
import pytest
import torch
from miniatures import kit, untrained
from oricache.nodes.host.blocks import families
from oricache.nodes.host.blocks.stack import StackPass


@pytest.mark.parametrize(
    ("steps", "tau", "score", "order"),
    [
        (50, 1.5, "combined", 0),
        (28, 0.3, "combined", 1),
        (20, 0.3, "combined", 4),
        (20, 0.2, "magnitude", 0),
        (20, 0.2, "orientation", 2),
    ],
)
def test_paper_equals_the_naive_version(trained, family, records, steps, tau, score, order):
    model = trained(family)
    expected, computed = paper_oracle.sample(model, steps, 5, tau, score, order)
    latent = kit.sample(kit.cached(model, method="paper", tau=tau, score=score, cache_order=order), steps, 5)
    assert 3 < len(computed) < steps
    assert [index for index, step in enumerate(records[0].steps) if step.computed] == computed
    torch.testing.assert_close(latent, expected, atol=2e-3, rtol=0)


def miniature(name):
    if not untrained.is_available(name):
        pytest.skip(f"this ComfyUI has no {name}")
    return untrained.build(name), dict(zip(("latent", "positive", "negative"), untrained.inputs(name), strict=True))


@pytest.mark.parametrize(
    "name",
    [
        "FLUX.1 Kontext", "SD3.5 Medium", "Chroma Radiance", "Qwen-Image Edit", "Mage-Flow", "Lens", "JoyImage",
        "AuraFlow", "HunyuanDiT", "Wan VACE", "Wan S2V", "Wan SCAIL 2", "Wan Dancer", "HunyuanVideo", "LTX-2",
        "MiniMax H3", "Mochi", "HiDream O1", "Stable Audio Open", "Hunyuan3D 2",
    ],
)  # fmt: skip
def test_a_residual_replayed_at_its_own_input_gives_the_models_prediction(name):
    model, inputs = miniature(name)
    family, seen = families.family_of(network := model.model.diffusion_model), []
    new_pass = partial(StackPass, family.blocks(network), stream=family.stream)

    def replay(apply_model, arguments):
        def predict(options):
            return apply_model(arguments["input"], arguments["timestep"], **arguments["c"] | {key: options})

        key, measured = "transformer_options", new_pass()
        options = arguments["c"][key]
        stock = predict(measured.measuring(options))
        for residual in (measured.residual, 0 * measured.residual):
            stack = new_pass()
            prediction = predict(stack.replaying(options, residual))
            seen.append((stack.skipped, bool((prediction - stock).norm() < 1e-5 * stock.norm())))
        return stock

    model.set_model_unet_function_wrapper(replay)
    kit.sample(model, 1, cfg=2.0, denoise=0.5, **inputs)
    assert set(seen[::2]) == {(True, True)}
    assert set(seen[1::2]) == {(True, False)}


@pytest.mark.parametrize(
    ("name", "shapes", "tokens", "width"),
    [
        ("LTX-2", [(128, 16, 16, 24), (8, 126, 16)], 16 * 16 * 24 + 126, 48),  # 768x512, 121 frames
        ("MiniMax H3", [(24, 31, 32, 48), (32, 2, 200)], 31 * 16 * 24 + 400, 64),
        ("Lens", [(128, 64, 64)], 64 * 64, 32),
        ("FLUX.1-dev", [(16, 128, 128)], 64 * 64, 32),
    ],
)
def test_the_memory_reserved_is_about_the_caches_size(monkeypatch, name, shapes, tokens, width):
    class Asked(Exception):
        pass

    def load(*_, minimum_memory_required, **__):
        raise Asked(minimum_memory_required)

    def reserved(model):
        with pytest.raises(Asked) as asked:
            kit.sample(model, 20, **inputs)
        return asked.value.args[0]

    model, inputs = miniature(name)
    streams = [torch.zeros(1, *shape) for shape in shapes]
    inputs["latent"] = comfy.nested_tensor.NestedTensor(streams) if streams[1:] else streams[0]
    monkeypatch.setattr(comfy.model_management, "load_models_gpu", load)
    extra = reserved(kit.cached(model, method="paper", cache_order=1)) - reserved(model)
    held = 6  # two residuals, two probes, and the stack's input and residual while it runs
    assert 0.9 < extra / (held * tokens * width * torch.float32.itemsize) < 1.4


@pytest.mark.parametrize("raised_by", ["torch", "the driver"])
@pytest.mark.fails_open
def test_running_out_of_memory_in_the_probe_is_raised_only_if_the_model_does_too(monkeypatch, records, raised_by):
    error = comfy.model_management.OOM_EXCEPTION("out of memory")
    if raised_by == "the driver":
        if not hasattr(comfy.model_management, "is_oom"):
            pytest.skip("this ComfyUI knows only torch's error")
        error = comfy.model_management.ACCELERATOR_ERROR("CUDA error: out of memory")
        monkeypatch.setattr(comfy.model_management, "discard_cuda_async_error", lambda: None)
    model, inputs = miniature("FLUX.1-dev")
    network, graph = model.model.diffusion_model, types.SimpleNamespace(_comfy_active=False)
    prefetch = types.SimpleNamespace(
        MALLOC_GRAPHS={0: graph}, cleanup_malloc_graph=lambda: setattr(graph, "_comfy_active", False)
    )
    monkeypatch.setitem(sys.modules, "comfy.model_prefetch", prefetch)
    projection, hooks = network.get_submodule(families.family_of(network).probe), []

    def run_out(*_):
        hooks.append(len(projection._forward_pre_hooks))
        if len(hooks) == 1:
            graph._comfy_active = True
        if len(hooks) <= failing_calls:
            raise error

    cached = kit.cached(model, method="paper", tau=20)
    failing_calls = 2
    with network.img_in.register_forward_pre_hook(run_out), pytest.raises(type(error)) as raised:
        kit.sample(cached, 12, **inputs)
    assert raised.value is error
    assert hooks == [1, 0]  # in the probe, and then in the model itself
    assert not projection._forward_pre_hooks and not graph._comfy_active
    kit.sample(cached, 12, **inputs)
    assert records[-1].computed < 12

    hooks, failing_calls = [], 1
    with network.img_in.register_forward_pre_hook(run_out):
        assert kit.sample(cached, 12, **inputs).equal(kit.sample(model, 12, **inputs))
    assert "OriCache failed" in records[-1].notes[0]


def test_paper_skips_where_torch_has_no_set_stance(monkeypatch, records):
    model, inputs = miniature("FLUX.1-dev")
    cached = kit.cached(model, method="paper", tau=20)
    expected = kit.sample(cached, 12, **inputs)
    monkeypatch.delattr(torch.compiler, "set_stance", raising=False)
    assert kit.sample(cached, 12, **inputs).equal(expected)
    assert records[-1].computed < 12 and not records[-1].notes
