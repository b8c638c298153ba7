"""A patch that tells the step by counting its calls is named."""

import itertools

import pytest
from comfy.patcher_extension import WrappersMP
from miniatures import kit


def with_ramp(model, share, kind="function"):
    """Strengthens the prediction by `share(sigma)`, from 0 to 1."""

    def function(apply_model, call):
        return (0.97 + 0.03 * share(call["timestep"])) * apply_model(call["input"], call["timestep"], **call["c"])

    def around_the_model(executor, x, sigma, *args, **kwargs):
        return (0.97 + 0.03 * share(sigma)) * executor(x, sigma, *args, **kwargs)

    model = model.clone()
    if kind == "function":
        model.set_model_unet_function_wrapper(function)
    else:
        model.add_wrapper_with_key(kind, "ramp", around_the_model)
    return model


def by_levels_shown():
    shown = set()
    return lambda sigma: shown.add(float(sigma[0])) or min(len(shown) / 10, 1)


def by_a_counter():
    calls = itertools.count()
    return lambda _: min(next(calls) / 10, 1)


class ByAnAttribute:
    step = 0

    def __call__(self, _):
        self.step += 1
        return min(self.step / 10, 1)


@pytest.mark.parametrize("kind", ["function", WrappersMP.APPLY_MODEL])
@pytest.mark.parametrize("counting", [by_levels_shown, by_a_counter, ByAnAttribute])
def test_a_counter_is_named_if_a_step_is_skipped(trained, records, kind, counting):
    for steps in (20, 4):
        kit.sample(kit.cached(with_ramp(trained("sd35"), counting(), kind)), steps, batch=1)
    assert "(with_ramp) counts its calls" in records[0].notes[0] and records[0].computed == 11
    assert not records[1].notes


def test_a_patch_that_goes_by_the_noise_level_or_fills_a_cache_once_is_not(trained, records):
    cache = {}
    model = with_ramp(trained("sd35"), lambda sigma: cache.setdefault("strength", 1) * (1 - float(sigma[0])))
    kit.sample(kit.cached(model), 20, batch=1)
    assert not records[0].notes
