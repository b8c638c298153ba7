"""One trajectory is one run, in any order of nodes and under any pack's wrappers."""

import comfy.samplers
import pytest
import torch
from comfy.patcher_extension import WrappersMP
from miniatures import kit


def wrapped(model, kind, wrapper):
    model = model.clone()
    model.add_wrapper_with_key(kind, "another pack", wrapper)
    return model


def sample(model):
    return kit.sample(model, 20, batch=4)


def in_both_orders(model, kind, wrapper):
    """The cached result's PSNR, which must not depend on the order."""
    before, after = wrapped(kit.cached(model), kind, wrapper), kit.cached(wrapped(model, kind, wrapper))
    result = sample(before)
    assert result.equal(sample(after))
    return kit.psnr(model, result, sample(wrapped(model, kind, wrapper)))


def guider_twice(executor, noise, *args, **kwargs):
    return executor(0.99 * noise + 0.05 * executor(noise, *args, **kwargs), *args, **kwargs)


def sampler_twice(executor, guider, sigmas, options, callback, noise, *rest):
    first = executor(guider, sigmas, options, callback, noise, *rest)
    return executor(guider, sigmas, options, callback, 0.99 * noise + 0.05 * first, *rest)


def guider_in_two_parts(executor, noise, latent, sampler, sigmas, *args, **kwargs):
    halfway = executor(noise, latent, sampler, sigmas[:11], *args, **kwargs)
    return executor(0 * noise, halfway, sampler, sigmas[10:], *args, **kwargs)


def sampler_in_two_parts(executor, guider, sigmas, options, callback, noise, latent, *rest):
    halfway = executor(guider, sigmas[:11], options, callback, noise, latent, *rest)
    return executor(guider, sigmas[10:], options, callback, 0 * noise, halfway, *rest)


@pytest.mark.parametrize(
    ("kind", "wrapper", "steps", "computed"),
    [
        (WrappersMP.OUTER_SAMPLE, guider_twice, 20, 22),
        (WrappersMP.SAMPLER_SAMPLE, sampler_twice, 20, 22),
        (WrappersMP.OUTER_SAMPLE, guider_in_two_parts, 10, 12),
        (WrappersMP.SAMPLER_SAMPLE, sampler_in_two_parts, 10, 12),
    ],
)
def test_a_pack_that_samples_twice_makes_two_runs(trained, records, kind, wrapper, steps, computed):
    assert in_both_orders(trained("sd35"), kind, wrapper) > 50
    assert [len(record.steps) for record in records] == [steps] * 4
    assert records[0].computed + records[1].computed == computed and not records[0].notes


def with_another_sampler(executor, *args):
    return comfy.samplers.sampler_object("dpmpp_2m").sample(*args)


def in_halves(executor, network, conds, x, sigma, options):
    parts = [executor(network, conds, half, sigma, options) for half in x.chunk(2, -1)]
    return [torch.cat(pieces, -1) for pieces in zip(*parts, strict=True)]


def brighter(executor, *args, **kwargs):
    return 1.1 * executor(*args, **kwargs)


@pytest.mark.parametrize(
    ("kind", "wrapper"),
    [
        (WrappersMP.SAMPLER_SAMPLE, with_another_sampler),
        (WrappersMP.CALC_COND_BATCH, in_halves),
        (WrappersMP.OUTER_SAMPLE, brighter),
        (WrappersMP.SAMPLER_SAMPLE, brighter),
    ],
)
def test_other_wrappers_get_the_usual_saving(trained, records, kind, wrapper):
    assert in_both_orders(trained("sd35"), kind, wrapper) > 45
    assert [(record.computed, len(record.steps), record.notes) for record in records] == [(11, 20, [])] * 2


def test_a_rising_schedule_stays_off_when_a_pack_samples_it_in_falling_parts(trained, records):
    def in_parts(executor, guider, sigmas, options, callback, noise, latent, *rest):
        halfway = executor(guider, sigmas[:11], options, callback, noise, latent, *rest)
        return executor(guider, sigmas[11:], options, callback, noise, halfway, *rest)

    model = wrapped(trained("sd35"), WrappersMP.SAMPLER_SAMPLE, in_parts)
    falling = kit.sigmas(model, "simple", 20)
    sigmas = torch.cat([falling[:11], falling[6:]])
    assert kit.sample(kit.cached(model), sigmas=sigmas).equal(kit.sample(model, sigmas=sigmas))
    assert ["steps back to higher noise" in record.headline() for record in records] == [True, True]
