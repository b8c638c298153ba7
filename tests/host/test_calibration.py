import base64
import json
import zlib

import comfy.samplers
import comfy.sd
import odd_samplers
import pytest
import torch
from artist_graphs import graph_with
from miniatures import kit, untrained, variants
from oricache.nodes.caching.profile import Part, Profile, parse_profile

PROFILE = Profile("Flux", "0110" * 64, (Part(1.0, 0.0, (4096,), (0.25,), "fast"),))
TEXT = PROFILE.as_text()


def calibrated(model, records, steps=28, **options):
    kit.sample(kit.cached(model, calibrate=True), steps, 99, **options)
    return records[-1].profile


@pytest.mark.parametrize("sampler", ["euler", "heun", "dpmpp_2m_sde", "euler_cfg_pp", "lcm"])
@pytest.mark.parametrize("settings", [{}, {"tau": 0}, {"method": "paper", "profile": "damaged"}], ids=str)
def test_calibrating_gives_exactly_the_uncached_result(trained, records, sampler, settings):
    model, options = trained("sd35"), {"batch": 1, "size": (6, 6), "sampler": sampler}
    assert kit.sample(kit.cached(model, calibrate=True, **settings), 8, **options).equal(
        kit.sample(model, 8, **options)
    )
    assert len(records[0].profile) < 1000 and "being measured" in records[0].headline()


@pytest.mark.parametrize("case", ["dual CFG", "inpainting", "context windows", "split schedule", "second pass"])
def test_any_graph_can_be_calibrated_and_then_uses_its_profile(trained, records, case):
    graph = graph_with(trained("flux"), case, steps=16)
    reference = graph.run()
    assert graph.run(lambda model: kit.cached(model, calibrate=True)).equal(reference)
    profile, runs = records[-1].profile, len(records)
    assert len(parse_profile(profile).parts) == runs
    assert kit.psnr(graph.model, graph.run(lambda model: kit.cached(model, profile=profile)), reference) > 35
    assert all("profile is in use" in record.notes[0] for record in records[runs:])


@pytest.mark.parametrize("name", ["LTX-2", "Wan 2.1 T2V", "Stable Audio"])
def test_every_stream_is_measured(records, name):
    name = next(known for known in untrained.SPECS if known.startswith(name))
    latent, positive, negative = untrained.inputs(name)
    profile = calibrated(untrained.build(name), records, 10, latent=latent, positive=positive, negative=negative)
    assert len(parse_profile(profile).parts[0].factors) == 1 + (name == "LTX-2")


@pytest.mark.newest_only
@pytest.mark.parametrize(("scale", "shift", "given"), [(0.1, 3.16, True), (8, 8, False)])
def test_a_profile_mends_a_wrong_guess_for_other_seeds_counts_and_steps(trained, records, scale, shift, given):
    base = kit.with_shift(trained("sd35"), shift)
    given = given * base.model.process_latent_in(kit.sample(base, 8, batch=1))
    model = variants.rescaled(base, scale, given)
    profile, gains = calibrated(model, records), []
    for steps, tau in ((28, 1.5), (20, 1.5), (36, 3)):
        reference, guessed, measured = (
            kit.sample(one, steps, 5, 4)
            for one in (model, kit.cached(model, tau=tau), kit.cached(model, tau=tau, profile=profile))
        )
        assert records[-1].computed == records[-2].computed
        reference, *results = (variants.unscaled(base, one, scale, given) for one in (reference, guessed, measured))
        gains.append(kit.psnr(base, results[1], reference) - kit.psnr(base, results[0], reference))
    assert sum(gains) / 3 > 4 and min(gains) > 0


def test_the_advice_follows_how_smooth_the_model_is(trained, records):
    model, jittery = trained("sd35"), trained("sd35").clone()
    jittery.set_model_unet_function_wrapper(
        lambda f, c: f(c["input"], c["timestep"], **c["c"]) + torch.randn_like(c["input"])
    )
    smooth, rough = (parse_profile(calibrated(one, records)).parts[0].advice for one in (model, jittery))
    assert smooth in ("fast", "draft") and rough == ""
    assert "not worth it" in records[1].notes[0]
    assert calibrated(model, records, 4) is None and "too short" in records[2].notes[0]


def test_a_sampler_that_works_in_tiles_says_that_no_profile_was_made(trained, records):
    model, sampler = kit.cached(trained("sd35"), calibrate=True), comfy.samplers.KSAMPLER(odd_samplers.in_halves)
    noise, prompt = torch.randn(1, 16, 8, 8), kit.prompts(1)
    comfy.samplers.sample(
        model, noise, prompt, prompt, 1.0, None, sampler, kit.sigmas(model, "simple", 8), {}, 0 * noise
    )
    assert records[0].profile is None and "No profile was made" in records[0].notes[0]


def test_a_profile_that_does_not_fit_is_not_used_and_the_node_says_why(trained, records):
    model = variants.rescaled(trained("flux"), 0.1)
    profile = calibrated(model, records, 20)
    in_fp8 = comfy.sd.load_diffusion_model(str(kit.WEIGHTS / "flux.safetensors"), {"dtype": torch.float8_e4m3fn})
    cases = [
        (trained("sd35"), {}, "another model"),
        (untrained.build("FLUX.1-dev"), {}, "another model"),
        (model, {"size": (6, 6)}, "very different size"),
    ]
    for other, options, why in cases:
        with_it, without = (kit.sample(kit.cached(other, profile=text), 12, **options) for text in (profile, ""))
        assert with_it.equal(without) and why in records[-2].notes[0]
    kit.sample(kit.cached(in_fp8, profile=profile), 12)
    assert "in use" in records[-1].notes[0]
    late = calibrated(model, records, 20, denoise=0.4)
    kit.sample(kit.cached(model, profile=late), 12)
    assert "other noise levels" in records[-1].notes[0]


@pytest.mark.parametrize(
    "pasted",
    [f'"{TEXT}"', f" “{TEXT}”\r\n", f"\ufeff{TEXT[:40]}\n  {TEXT[40:]}", f"`{TEXT}`", TEXT.upper(), f'"{TEXT}",'],
    ids=range(6),
)
def test_text_as_people_paste_it(pasted):
    assert parse_profile(pasted) == PROFILE and parse_profile(' "" \n') is None


def packed(data):
    return "oricache-1-" + base64.b32encode(zlib.compress(json.dumps(data).encode())).decode().rstrip("=")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT[:-7], "damaged"),
        (TEXT[:50] + "ab"[TEXT[50] == "a"] + TEXT[51:], "damaged"),
        (TEXT + TEXT, "damaged"),
        ("a red ring", "damaged"),
        (packed([]), "damaged"),
        (packed({"model": "", "fingerprint": "", "parts": [vars(PROFILE.parts[0]) | {"factors": [0]}]}), "damaged"),
        (packed("a" * 10**6), "damaged"),
        (TEXT.replace("-1-", "-2-"), "later version"),
        ("a" * 8193, "longer than 8192"),
    ],
    ids=range(9),
)
def test_bad_text_is_refused_at_the_node(trained, text, message):
    with pytest.raises(ValueError, match=message):
        kit.cached(trained("sd35"), profile=text)
