"""Two things that skip never act together, and things that only look like them cost nothing."""

import contextlib
import itertools
from unittest import mock

import comfy.samplers
import pytest
import torch
from comfy.patcher_extension import WrappersMP
from miniatures import kit, video_kit
from queued import running


def reusing_on_alternate_calls(kind):
    calls, last = itertools.count(), []

    def answer(run):
        if next(calls) % 2 == 0:
            last[:] = [run()]
        return last[0]

    def add(model):
        model = model.clone()
        if kind == "function":
            model.set_model_unet_function_wrapper(lambda f, c: answer(lambda: f(c["input"], c["timestep"], **c["c"])))
        else:
            model.add_wrapper_with_key(kind, "thrifty", lambda f, *args, **kwargs: answer(lambda: f(*args, **kwargs)))
        return model

    return add


@pytest.mark.parametrize("kind", ["function", WrappersMP.APPLY_MODEL, WrappersMP.DIFFUSION_MODEL])
def test_a_wrapper_that_reuses_its_results_acts_alone_and_is_named(trained, method, records, kind):
    rival, model = reusing_on_alternate_calls(kind), trained("flux")
    assert kit.sample(kit.cached(rival(model), method=method), 20).equal(kit.sample(rival(model), 20))
    assert "another cache" in records[0].headline()
    assert ("reusing_on_alternate_calls" if kind == "function" else "thrifty") in records[0].notes[0]


def test_a_cache_that_skips_blocks_is_known_by_its_name(trained, records):
    class TeaCache:
        def __call__(self, apply_model, call):
            return apply_model(call["input"], call["timestep"], **call["c"])

    model = trained("flux").clone()
    model.set_model_unet_function_wrapper(TeaCache())
    assert kit.sample(kit.cached(model), 14).equal(kit.sample(model, 14))
    assert "(TeaCache)" in records[0].notes[0]


def sample(model, **options):
    return kit.sample(model, 20, batch=1, **options)


@contextlib.contextmanager
def thrifty_forwards(modules, warm_up=2, every=2):
    """Each module gives its last output again at every other call. `every` of 1 never does."""

    def thrifty(stock):
        outputs = []

        def forward(*args, **kwargs):
            reuse = len(outputs) > warm_up and len(outputs) % every
            outputs.append(outputs[-1] if reuse else stock(*args, **kwargs))
            return outputs[-1].clone()

        return forward

    with contextlib.ExitStack() as stack:
        for module in modules:
            stack.enter_context(mock.patch.object(module, "forward", thrifty(module.forward)))
        yield


@pytest.mark.parametrize("place", ["network", "blocks"])
def test_a_replaced_forward_that_skips_acts_alone_and_no_count_is_given(trained, records, place):
    model = trained("flux")
    network = model.model.diffusion_model
    results = []
    for one in (kit.cached(model), model):
        with thrifty_forwards([network] if place == "network" else network.single_blocks):
            results.append(sample(one))
    assert results[0].equal(results[1])
    assert "thrifty_forwards" in records[0].notes[0] and "restart ComfyUI" in records[0].notes[0]
    assert "of 20" not in records[0].headline()


def test_so_does_one_that_is_replaced_only_while_the_sampler_runs(trained, records):
    def around(executor, *args, **kwargs):
        with thrifty_forwards([model.model.diffusion_model]):
            return executor(*args, **kwargs)

    model = trained("flux").clone()
    model.add_wrapper_with_key(WrappersMP.SAMPLER_SAMPLE, "thrifty", around)
    assert sample(kit.cached(model)).equal(sample(model))
    assert "(thrifty)" in records[0].notes[0]


def test_one_that_begins_to_skip_late_is_left_alone_from_then_on(trained, records):
    model = trained("flux")
    with thrifty_forwards([model.model.diffusion_model], warm_up=6):
        sample(kit.cached(model))
    first = next(
        k for k, step in enumerate(records[0].steps) if "another cache" in str(step.reason and step.reason.value)
    )
    assert all(step.computed for step in records[0].steps[first:]) and first < 12


def test_block_hooks_that_reuse_their_output_act_alone(trained, method, records):
    def with_hooks():
        model, calls, last = trained("flux").clone(), itertools.count(), {}

        def hook(index, args, extra):
            if next(calls) // 2 % 2 == 0:
                last[index] = extra["original_block"](args)["img"]
            return {"img": last[index].clone()}

        for index in (0, 1):
            model.set_model_patch_replace(lambda *call, index=index: hook(index, *call), "dit", "single_block", index)
        return model

    assert sample(kit.cached(with_hooks(), method=method)).equal(sample(with_hooks()))
    assert "another cache" in records[0].headline()


def test_a_replaced_forward_that_skips_nothing_gets_the_usual_saving(trained, method, records):
    model = trained("flux")
    network, expected = model.model.diffusion_model, sample(kit.cached(model, method=method))
    with thrifty_forwards([network, *network.single_blocks], every=1):
        assert sample(kit.cached(model, method=method)).equal(expected)
    assert not records[1].notes and not any(module._forward_hooks for module in network.modules())


@pytest.mark.parametrize("tried", [True, False])
@torch.inference_mode()
def test_a_sampler_that_skips_by_itself_acts_alone(trained, method, records, tried):
    def every_third(model, x, sigmas, extra_args, **_):
        assert tried or model.noise.ndim  # which keeps a dry run out
        for step, (sigma, after) in enumerate(itertools.pairwise(sigmas)):
            if step < 2 or step % 3 == 0:
                velocity = (x - model(x, sigma.expand(len(x)), **extra_args)) / sigma
            x = x + (after - sigma) * velocity
        return x

    model, prompt, noise = trained("sd35"), kit.prompts(1), torch.randn(1, 16, 16, 16)
    arguments = (
        noise,
        prompt,
        prompt,
        1.0,
        None,
        comfy.samplers.KSAMPLER(every_third),
        kit.sigmas(model, "simple", 28),
    )
    cached, stock = (
        comfy.samplers.sample(one, *arguments, {}, 0 * noise) for one in (kit.cached(model, method=method), model)
    )
    assert cached.equal(stock) and "skips steps by itself" in records[0].notes[0]


@pytest.mark.parametrize("threshold", [0, 0.12])
def test_a_loaders_own_cache_is_known_by_its_widget(trained, records, threshold):
    with running({"class_type": "FourBitLoader", "inputs": {"cache_threshold": threshold}}):
        sample(kit.cached(trained("flux")))
    assert ("FourBitLoader" in str(records[0].notes)) == (records[0].computed == 20) == bool(threshold)


def test_a_cache_around_the_guidance_pass_acts_alone_and_is_named(trained, method, records):
    rival, model = reusing_on_alternate_calls(WrappersMP.CALC_COND_BATCH), trained("flux")
    assert sample(kit.cached(rival(model), method=method)).equal(sample(rival(model)))
    assert "acted alone" in records[0].notes[0] and "of 20" not in records[0].headline()


def test_our_own_network_is_not_searched_for_caches():
    model, hooks = video_kit.load(), []
    network = model.model.diffusion_model

    def count_hooks(*_):
        hooks.append(sum(len(module._forward_hooks) for module in network.modules()))

    with network.register_forward_pre_hook(count_hooks):
        video_kit.sample(model, 1, steps=8, delta=0.3)
    assert hooks and not any(hooks)
