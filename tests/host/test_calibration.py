import base64
import json
import zlib
from dataclasses import replace
from pathlib import Path

import comfy.sd
import pytest
import torch
from artist_graphs import graph_with
from miniatures import kit, untrained, variants
from oricache.nodes.caching.trajectory import Trajectory
from oricache.nodes.caching.tuned import calibration, numbers
from oricache.nodes.caching.tuned.profile import Part, Profile, parse_profile
from oricache.nodes.caching.tuned.stream import Stream

PROFILE = Profile("Flux", "0110" * 64, (Part(1.0, 0.0, (4096,), (0.25,)),))
TEXT = PROFILE.as_text()
RELEASED = Path(__file__).parents[1] / "data" / "frozen" / "profile-0.2.txt"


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
    assert "being measured" in records[0].headline()


def retyped(text, **changes):
    profile = parse_profile(text)
    return replace(profile, parts=(replace(profile.parts[0], **changes),)).as_text()


def test_a_model_that_is_as_assumed_gets_no_profile(trained, family, records):
    assert calibrated(trained(family), records, 12) is None


@pytest.mark.parametrize(("ratio", "factor"), [(1 / 9, 1 / 3), (25, 5), (1e6, 16)])
def test_a_profile_goes_halfway_from_the_guess_to_the_measurement(ratio, factor):
    last = torch.full((1, 4096), calibration.USUAL_NOVELTY * ratio)
    part = calibration.measured_part([Stream(4096)], Trajectory([1, 0.75, 0.5, 0.25, 0]), 0 * last, last)
    assert part.factors == pytest.approx([factor], abs=1e-3)


@pytest.mark.parametrize("case", ["dual CFG", "inpainting", "context windows", "split schedule", "second pass"])
def test_any_graph_can_be_calibrated_and_then_uses_its_profile(trained, records, case):
    graph = graph_with(variants.rescaled(trained("flux"), 0.1), case, steps=16)
    reference = graph.run()
    assert graph.run(lambda model: kit.cached(model, calibrate=True)).equal(reference)
    profile, runs = records[-1].profile, len(records)
    assert kit.psnr(graph.model, graph.run(lambda model: kit.cached(model, profile=profile)), reference) > 35
    assert all("profile is in use" in record.notes[0] for record in records[runs:])


def test_samplers_of_different_sizes_each_keep_their_part(trained, records):
    model = kit.cached(variants.rescaled(trained("sd35"), 0.1), calibrate=True)
    for side in (6, 16, 6):
        kit.sample(model, 8, batch=1, size=(side, side))
    assert sorted(part.elements for part in parse_profile(records[-1].profile).parts) == [(16 * 36,), (16 * 256,)]


@pytest.mark.parametrize("name", ["LTX-2", "Wan 2.1 T2V", "Stable Audio"])
def test_every_stream_is_measured(records, name):
    name = next(known for known in untrained.SPECS if known.startswith(name))
    latent, positive, negative = untrained.inputs(name)
    model = untrained.build(name)
    model.set_model_sampler_post_cfg_function(lambda args: 0.01 * args["denoised"])
    profile = calibrated(model, records, 10, latent=latent, positive=positive, negative=negative)
    assert len(parse_profile(profile).parts[0].factors) == 1 + (name == "LTX-2")


def test_a_profile_from_release_0_2_still_loads_and_acts(trained, records):
    model = variants.rescaled(trained("flux"), 0.1)
    with_it, without = (kit.sample(kit.cached(model, profile=text), 20) for text in (RELEASED.read_text(), ""))
    assert "in use" in records[0].notes[0] and not with_it.equal(without)


@pytest.mark.newest_only
@pytest.mark.parametrize(("scale", "shift", "given"), [(0.1, 3.16, True), (8, 8, False)])
def test_a_profile_mends_a_wrong_guess_for_other_seeds_counts_and_steps(
    trained, records, monkeypatch, scale, shift, given
):
    monkeypatch.setattr(numbers, "LIMIT", 1e9)  # so that the work is the same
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
    assert sum(gains) / 3 > 3 and min(gains) > 0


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
    assert late is None and not records[-1].notes  # it never saw the layout form
    kit.sample(kit.cached(model, profile=retyped(profile, first_sigma=0.4)), 12)
    assert "other noise levels" in records[-1].notes[0]


@pytest.mark.parametrize(
    "pasted",
    [
        f'"{TEXT}"',
        f" “{TEXT}”\r\n",
        f"\ufeff{TEXT[:40]}\n  {TEXT[40:]}",
        f"`{TEXT}`",
        TEXT.upper(),
        f'"{TEXT}",',
        f'  "profile": "{TEXT}",',
        json.dumps({"profile": TEXT}),
    ],
    ids=range(8),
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
