"""One patched model across many runs, and the settings that limit it."""

import gc
import logging
import math
import re
import threading
import weakref

import comfy.model_management
import comfy.model_patcher
import numpy as np
import pytest
import torch
from bench import overhead
from comfy_extras import nodes_easycache
from miniatures import kit, untrained
from oricache.nodes.caching.paper.history import History
from oricache.nodes.caching.reasons import Reason
from oricache.nodes.caching.settings import SCORES
from oricache.nodes.caching.tuned.stream import Stream
from oricache.nodes.caching.tuned.tracker import Tracker


def quick(model, steps=14, **options):
    return kit.sample(model, steps, **{"batch": 1, "size": (8, 8)} | options)


def computed_steps(record):
    return [index for index, step in enumerate(record.steps) if step.computed]


def test_off_and_the_original_model_are_bit_identical_to_stock(trained, family, method, records):
    model = trained(family)
    stock = quick(model)
    assert quick(kit.cached(model, tau=0, method=method)).equal(stock)
    assert "cache is off" in records[0].headline()
    assert not quick(kit.cached(model, method=method)).equal(stock)
    assert quick(model).equal(stock)


def test_one_patched_model_serves_many_runs(trained, family, method):
    def fresh():
        return kit.cached(trained(family), method=method)

    model, other = fresh(), kit.cached(trained(family), method=method, tau=4, cache_order=0)
    first = quick(model)
    for options in ({"seed": 1}, {"size": (6, 10)}, {"steps": 9}, {"start_step": 4, "last_step": 12}):
        assert quick(model, **options).equal(quick(fresh(), **options))
    assert not quick(other).equal(first)
    assert quick(model).equal(first)


@pytest.mark.parametrize("stop", [RuntimeError, comfy.model_management.InterruptProcessingException])
def test_a_stopped_run_leaves_nothing_behind(trained, family, method, records, monkeypatch, stop):
    model, held, add = kit.cached(trained(family), method=method), [], History.add
    expected = quick(model)

    def watching(self, sigma, value):
        add(self, sigma, value)
        held.append(weakref.ref(self.values[0]))

    def advancing(self, k, advance=Tracker.advance):
        advance(self, k)
        held.extend(weakref.ref(one) for tensors in (self.offset.basis, *self.trends.values()) for one in tensors)

    def fail_midway(step, *_):
        if step == 8:
            raise stop

    monkeypatch.setattr(History, "add", watching)
    monkeypatch.setattr(Tracker, "advance", advancing)
    with pytest.raises(stop) as error_with_traceback:
        quick(model, callback=fail_midway)
    assert records[-1].headline().startswith("Stopped at step")
    assert quick(model).equal(expected)
    gc.collect()
    assert held and not any(tensor() is not None for tensor in held), error_with_traceback


def test_cfg_split_by_low_memory_agrees_with_batched(trained, family, method, records, monkeypatch):
    model, batches = kit.cached(trained(family), method=method), set()
    model.set_model_unet_function_wrapper(
        lambda apply, call: batches.add(len(call["input"])) or apply(call["input"], call["timestep"], **call["c"])
    )
    batched = quick(model)
    monkeypatch.setattr(comfy.model_management, "get_free_memory", lambda *_, **__: 1)
    monkeypatch.setattr(comfy.model_management, "load_models_gpu", lambda *_, **__: None)
    torch.testing.assert_close(quick(model), batched, atol=1e-3, rtol=0)
    assert batches == {1, 2}
    assert computed_steps(records[0]) == computed_steps(records[1])


@pytest.mark.parametrize(
    ("batch", "dtype"), [(3, torch.float32), (4, torch.float32), (1, torch.bfloat16), (2, torch.float16)]
)
def test_batches_and_precisions(trained, family, method, records, batch, dtype):
    model = trained(family, dtype=dtype)
    settings = {"start_percent": 0.25, "max_consecutive_skips": 2} if method == "paper" else {}
    latent = quick(kit.cached(model, method=method, **settings), 20, batch=batch)
    assert kit.psnr(model, latent, quick(model, 20, batch=batch)) > 30
    assert records[0].computed <= 15


def test_cpu_storage_changes_nothing(trained, method):
    model = trained("sd35")
    assert quick(kit.cached(model, method=method, cache_storage="cpu")).equal(quick(kit.cached(model, method=method)))


def test_range_and_cap(trained, method, records):
    settings = {"tau": 20, "start_percent": 0.3, "end_percent": 0.8, "max_consecutive_skips": 2}
    quick(kit.cached(trained("sd35"), method=method, **settings), 20)
    pattern = "".join("#" if step.computed else "." for step in records[0].steps)
    assert pattern.startswith("#" * 6) and pattern.endswith("###")
    assert ".." in pattern and "..." not in pattern


@pytest.mark.parametrize(("steps", "least"), [(1, 1), (2, 2), (4, 4), (6, 5), (8, 6)])
def test_few_steps_skip_little(trained, records, steps, least):
    quick(kit.cached(trained("sd35")), steps)
    assert records[0].computed >= least


def test_larger_tau_never_computes_more_and_reaches_8_of_50(trained, family, records):
    for tau in (0.05, 0.5, 1.5, 1.6, 3, 7, 20):
        quick(kit.cached(trained(family), tau=tau), 50, cfg=1.0, size=(4, 4))
    counts = [record.computed for record in records]
    assert counts == sorted(counts, reverse=True)
    assert counts[-1] <= 8
    assert all(record.steps[-1].computed for record in records)


def test_each_run_logs_one_line(trained, caplog):
    with caplog.at_level(logging.INFO):
        quick(kit.cached(trained("sd35")), 20)
        quick(kit.cached(trained("sd35")), 4)
    assert [
        re.sub(r"[\d.]+ s\b(, and saved about .*? s)?", "N s", line) for line in caplog.messages if "OriCache" in line
    ] == [
        "OriCache on SD3 (balanced): Took N s. 11 of 20 steps computed.",
        "OriCache on SD3 (balanced): Took N s. 4 of 4 steps computed, and nothing skipped: "
        "the run has too few steps to skip any safely.",
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"start_percent": 0.8, "end_percent": 0.2}, "start_percent .* is after end_percent"),
        ({"tau": -1}, r"τ \(tau\) is -1"),
        ({"tau": float("nan")}, r"τ \(tau\) is nan"),
        ({"cache_order": 5}, "from 0 to 4"),
        ({"method": "fast"}, "tuned, paper"),
    ],
)
def test_bad_settings_are_refused(trained, settings, message):
    with pytest.raises(ValueError, match=message):
        kit.cached(trained("sd35"), **settings)


def test_a_non_finite_score_leads_to_a_computed_step(records):
    model = untrained.build("FLUX.1-dev")

    def spoil_probe(module, args):  # the probe is the only call that ends at this module
        return (args[0] * torch.inf,) if len(module._forward_pre_hooks) > 1 else None

    stock = quick(model)
    model.model.diffusion_model.double_blocks[0].img_attn.qkv.register_forward_pre_hook(spoil_probe)
    assert quick(kit.cached(model, method="paper")).equal(stock)
    assert "not finite" in records[0].headline()


def test_a_prediction_that_is_not_finite_is_not_forecast_from(trained, records):
    """The sampler never sees it, as a CFG function cleans it away."""
    model, spoiled = trained("sd35").clone(), kit.sigmas(trained("sd35"), "simple", 14)[2]
    model.set_model_unet_function_wrapper(
        lambda f, c: f(c["input"], c["timestep"], **c["c"]) / (c["timestep"][0] > spoiled)
    )
    model.set_model_sampler_post_cfg_function(lambda args: args["denoised"].nan_to_num(0, 0, 0))
    assert quick(kit.cached(model), cfg=1.0).equal(quick(model, cfg=1.0))
    assert Reason.NOT_FINITE in {step.reason for step in records[0].steps}


def test_a_non_finite_residual_leads_to_a_computed_step(trained, records, monkeypatch):
    add = History.add
    monkeypatch.setattr(History, "add", lambda self, time, value: add(self, time, value * torch.inf))
    assert quick(kit.cached(trained("sd35"), method="paper")).equal(quick(trained("sd35")))
    assert Reason.NOT_FINITE in {step.reason for step in records[0].steps}


@pytest.mark.parametrize("ours_first", [True, False])
@pytest.mark.parametrize("rival", ["EasyCache", "LazyCache"])
def test_beside_the_hosts_caches_ours_acts_and_names_the_other(trained, method, records, rival, ours_first):
    def theirs(model):
        return getattr(nodes_easycache, f"{rival}Node").execute(model, 0.5, 0.15, 0.95, False)[0]

    ours = kit.cached(trained("flux"), method=method)
    both = theirs(ours) if ours_first else kit.cached(theirs(trained("flux")), method=method)
    assert quick(both).equal(quick(ours))
    assert rival in records[0].notes[0]


def test_our_node_twice_takes_the_later_settings(trained, method, records):
    earlier = kit.cached(trained("sd35"), tau=9, method="paper" if method == "tuned" else "tuned")
    assert quick(kit.cached(earlier, method=method)).equal(quick(kit.cached(trained("sd35"), method=method)))
    assert len(records) == 2
    assert quick(kit.cached(earlier, tau=0)).equal(quick(trained("sd35")))


def test_tuned_never_enters_the_network_on_a_skipped_step(trained, records):
    model, entered = trained("flux"), []
    with model.model.diffusion_model.register_forward_pre_hook(lambda *_: entered.append(1)):
        quick(kit.cached(model), 20)
    assert len(entered) == records[0].computed == 11


def test_predictions_stay_true_when_a_run_stops_early(trained, family):
    def last_prediction(model):
        seen = []
        kit.sample(model, 50, last_step=40, callback=lambda _, denoised, *__: seen.append(denoised))
        return model.model.process_latent_out(seen[-1])

    model = trained(family)
    assert kit.psnr(model, last_prediction(kit.cached(model)), last_prediction(model)) > 55


def with_velocity(model, velocity):
    model = model.clone()
    model.set_model_unet_function_wrapper(
        lambda _, call: call["input"] - call["timestep"][0] * velocity(float(call["timestep"][0]))
    )
    return model


def test_each_miss_is_recorded(trained, records):
    pattern, turns = torch.randn(16, 8, 8, generator=torch.manual_seed(0)), {}
    quick(kit.cached(with_velocity(trained("sd35"), lambda sigma: pattern * math.log(sigma / (1.2 - sigma)))), 28)
    assert all(step.miss < 0.6 if step.computed else step.miss is None for step in records[0].steps[2:-1])
    # This velocity flips at each computed step, so every trend points the wrong way.
    quick(
        kit.cached(with_velocity(trained("sd35"), lambda sigma: pattern * turns.setdefault(sigma, len(turns) % 2))), 28
    )
    assert all(step.miss > 1 for step in records[1].steps[2:-1] if step.computed)


@pytest.mark.parametrize("power", [1, 2])
def test_the_order_is_how_many_derivatives_are_followed_and_alpha_how_long_they_last(trained, power):
    pattern = torch.randn(16, 8, 8, generator=torch.manual_seed(0))
    clock = Stream(pattern.numel()).clock
    model = with_velocity(trained("sd35"), lambda sigma: pattern * float(clock(np.array([sigma]))[0]) ** power)

    def predictions(model):
        seen = []
        quick(model, 28, cfg=1.0, callback=lambda _, denoised, *__: seen.append(denoised))
        return torch.stack(seen)

    def error(cache_order, alpha):
        return (predictions(kit.cached(model, cache_order=cache_order, alpha=alpha)) - predictions(model)).norm()

    assert error(power, 1.0) < error(power, 0.5) < error(power, 0.1)
    assert error(power, 1.0) < 0.7 * error(power - 1, 1.0)


def test_score_acts_on_paper_alone(trained, method):
    combined, magnitude = (quick(kit.cached(trained("sd35"), method=method, score=one)) for one in SCORES[:2])
    assert combined.equal(magnitude) == (method == "tuned")


def test_the_cap_gets_a_plan_of_its_own(trained, records):
    model = trained("flux")
    reference, capped, free = (
        kit.sample(one, 28, batch=4) for one in (model, kit.cached(model, max_consecutive_skips=1), kit.cached(model))
    )
    assert records[0].computed <= 18 and max(np.diff(computed_steps(records[0]))) == 2
    assert Reason.SKIP_CAP not in {step.reason for step in records[0].steps}
    assert kit.psnr(model, capped, reference) > kit.psnr(model, free, reference)


def test_a_range_that_leaves_nothing_to_skip_is_given_as_the_reason(trained, records):
    quick(kit.cached(trained("sd35"), tau=6, end_percent=0.6), 11, sampler="euler_cfg_pp")
    assert "too few" not in records[0].headline()
    quick(kit.cached(trained("sd35"), end_percent=0.1), 11)
    assert "nothing skipped: outside start_percent to end_percent" in records[1].headline()


def test_what_is_held_does_not_grow_with_the_steps(trained):
    def most_held(steps):
        held = []

        def count(step, *_):
            if step % (steps // 10) == 3:
                held.append(overhead.held_bytes(overhead.current_run()))

        quick(
            kit.cached(with_velocity(trained("sd35"), lambda sigma: sigma)),
            steps,
            sampler="lms",
            size=(64, 64),
            callback=count,
        )
        return max(held) / (16 * 64 * 64 * 4)

    assert most_held(400) <= 11  # latents: two for each branch, the offset, and what the solver has yet to add


def test_two_devices_in_their_own_threads_agree_with_one(family, method, records):
    if not hasattr(comfy.model_patcher.ModelPatcher, "deepclone_multigpu"):
        pytest.skip("this ComfyUI has no multi-GPU sampling")
    model, threads = kit.load(family), set()
    expected = quick(kit.cached(model, method=method))
    clone = model.deepclone_multigpu(new_load_device=torch.device("cpu", 1))
    clone.is_multigpu_base_clone = True
    model.set_additional_models("multigpu", [clone])
    for one in (model, clone):
        one.model.diffusion_model.register_forward_hook(lambda *_: threads.add(threading.get_ident()))
    torch.testing.assert_close(quick(kit.cached(model, method=method)), expected, atol=2e-3, rtol=0)
    assert len(threads) == 2 and computed_steps(records[0]) == computed_steps(records[1]) != list(range(14))


def test_the_count_does_not_depend_on_what_the_model_does(trained, records):
    pattern = torch.randn(16, 8, 8, generator=torch.manual_seed(0))
    for velocity in (lambda sigma: sigma, lambda sigma: sigma + (sigma < 0.1), lambda sigma: math.sin(90 * sigma)):
        quick(kit.cached(with_velocity(trained("sd35"), lambda sigma, of=velocity: pattern * of(sigma))), 28)
    quick(kit.cached(trained("sd35")), 28)
    assert len({tuple(computed_steps(record)) for record in records}) == 1


def test_a_finished_run_lets_go_of_its_guider_with_no_wait_for_the_garbage_collector(trained, method):
    model, guiders = kit.cached(trained("sd35"), method=method), []

    def noting(executor, *args, **kwargs):
        guiders.append(weakref.ref(executor.class_obj))
        return executor(*args, **kwargs)

    model.add_wrapper_with_key("outer_sample", "noting", noting)
    gc.disable()
    try:
        quick(model)
        assert guiders[0]() is None
    finally:
        gc.enable()
