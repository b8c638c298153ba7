import re
import weakref
from fractions import Fraction

import comfy.latent_formats
import comfy.samplers
import comfy.utils
import folder_paths
import nodes
import numpy as np
import pytest
import scipy.signal
import torch
import torch.nn.functional as F
from comfy_api.latest import InputImpl, Types
from comfy_extras import nodes_custom_sampler as custom
from comfy_extras.nodes_easycache import LazyCacheNode
from miniatures import kit, untrained, words
from miniatures.encoders import VAE
from oricache.nodes.compare import OriCacheCompare
from oricache.nodes.compare_results import OriCacheCompareResults
from oricache.nodes.comparing import comparison
from oricache.nodes.comparing.comparison import parse_taus
from oricache.nodes.comparing.results import compare_results
from oricache.nodes.comparing.sheet import Cell, Row
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

SAMPLING = {"seed": 4, "steps": 20, "cfg": 3.5, "sampler_name": "euler", "scheduler": "simple", "denoise": 1.0}
EMPTY = {"samples": torch.zeros(1, 16, 8, 8)}


@pytest.fixture(autouse=True)
def temporary_previews(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_paths, "temp_directory", str(tmp_path))


def compare(model, vae="SD3", latent=EMPTY["samples"], **inputs):
    usual = {"positive": kit.prompts(1, 4), "negative": words.conditioning(""), "taus": "1, 8", "min_psnr": 30}
    usual |= {"model": model, "vae": VAE(vae) if isinstance(vae, str) else vae, "latent_image": {"samples": latent}}
    with torch.inference_mode():
        inputs = usual | SAMPLING | {"cache_order": 1, "alpha": 0.5, "method": "tuned"} | inputs
        return OriCacheCompare.execute(**inputs).result


def figure(text, line, before):
    """The number after `before`, in the first line that starts with `line`."""
    return float(re.search(rf"^{line}.*?{before}(-?[\d.]+)", text, re.MULTILINE)[1])


@torch.inference_mode()
def psnr(latent, reference):
    expected = peak_signal_noise_ratio(*(VAE("SD3").decode(one).numpy() for one in (reference, latent)), data_range=1)
    return pytest.approx(expected, abs=0.06)


def snr(result, reference, decoded=True):
    a, b = (abs(scipy.signal.stft(one, nperseg=1024)[2]) if decoded else one.numpy() for one in (result, reference))
    return pytest.approx(10 * np.log10((b**2).sum() / ((a - b) ** 2).sum()), abs=0.1)


@torch.inference_mode()
def custom_sample(guider, sampler, sigmas, latent=EMPTY):
    noise = custom.RandomNoise.execute(4)[0]
    return custom.SamplerCustomAdvanced.execute(noise, guider, sampler, sigmas, latent)[0]["samples"]


class FirstChannels:
    """Decodes any video latent."""

    def decode(self, latent):
        return F.interpolate(latent[:, :3], scale_factor=(1, 4, 4)).sigmoid().movedim(1, -1)


class Sound:
    """Decodes any audio latent, quietly enough for the stock node to leave its level alone."""

    audio_sample_rate = 8000

    def decode(self, latent):
        return 0.1 * F.interpolate(latent.reshape(len(latent), 2, -1), 8192, mode="linear").tanh().movedim(1, -1)


class OldSound:
    """As LTX-2's audio VAE in ComfyUI 0.16."""

    output_sample_rate = 8000

    def decode(self, latent):
        return Sound().decode(latent).movedim(-1, 1)


def test_figures_match_a_library_and_ignore_caches_already_on_the_model(trained):
    model, expected = trained("sd35"), []
    with torch.inference_mode():
        reference, *results = (
            VAE("SD3").decode(kit.sample(kit.cached(model, tau=tau), 20, 4, 1, size=(8, 8)))[0].numpy()
            for tau in (0, 1, 8)
        )
    for result in results:
        options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1, "data_range": 1}
        expected.append(
            (peak_signal_noise_ratio(reference, result), structural_similarity(reference, result, **options))
        )
    between = (expected[0][0] + expected[1][0]) / 2
    doubly_cached = LazyCacheNode.execute(kit.cached(model, tau=9), 2.0, 0.0, 1.0, False)[0]
    sheet, tau, text = compare(doubly_cached, min_psnr=between)
    found = re.findall(r"τ = .*PSNR ([\d.]+) dB, SSIM ([\d.]+)", text)
    for (psnr, ssim), library in zip(found, expected, strict=True):
        assert float(psnr) == pytest.approx(library[0], abs=0.06)
        assert float(ssim) == pytest.approx(library[1], abs=0.001)
    assert tau == 1
    assert sheet.ndim == 4 and sheet.shape[2] > 3 * 256


def test_no_tau_close_enough_gives_zero_under_one_progress_bar(trained, monkeypatch):
    updates = []
    monkeypatch.setattr(
        comfy.utils.ProgressBar, "update_absolute", lambda _, done, total, *__: updates.append((done, total))
    )
    _, tau, text = compare(trained("sd35"), min_psnr=99)
    assert tau == 0 and "No τ tried" in text and '"least PSNR"' in text
    assert updates == sorted(set(updates)) and (updates[0], updates[-1]) == ((1, 101), (101, 101))


@pytest.mark.parametrize(
    ("sampler", "scheduler", "denoise"), [("euler", "simple", 1.0), ("heun", "beta", 0.8), ("uni_pc", "simple", 1.0)]
)
def test_fewer_steps_is_ksampler_at_equal_work(trained, sampler, scheduler, denoise):
    model, prompts = trained("sd35"), (kit.prompts(1, 4), words.conditioning(""))
    text = compare(model, taus="3", steps=12, sampler_name=sampler, scheduler=scheduler, denoise=denoise)[2]
    assert f"Measured with 12 steps, {scheduler}, denoise {denoise:g}, {sampler}, CFG 3.5 and seed 4." in text
    assert "τ = 3, fast;" in text
    steps, computed = int(figure(text, "just", "steps: ")), figure(text, "τ", "; ")
    assert figure(text, "just", "; ") == (2 * steps - 1 if sampler == "heun" else steps)
    assert 0 <= figure(text, "just", "; ") - computed <= (sampler == "heun")
    with torch.inference_mode():
        fewer, full = (
            nodes.KSampler().sample(model, 4, count, 3.5, sampler, scheduler, *prompts, EMPTY, denoise)[0]["samples"]
            for count in (steps, 12)
        )
    assert figure(text, "just", "PSNR ") == psnr(fewer, full)


def test_a_custom_graph_matches_the_stock_sampler_and_the_patch_node(trained, records):
    def guider(model):
        prompts = kit.prompts(1, 4), kit.prompts(1, 5), words.conditioning("")
        return custom.DualCFGGuider.execute(model, *prompts, 2.0, 1.5, "regular")[0]

    model, sampler, sigmas = trained("sd35"), comfy.samplers.ksampler("dpmpp_2m"), torch.linspace(0.98, 0, 17)
    advanced = {"score": "magnitude", "start_percent": 0.3, "end_percent": 0.9, "max_consecutive_skips": 2}
    own = guider(LazyCacheNode.execute(kit.cached(model, tau=9), 2.0, 0.0, 1.0, False)[0])
    before, wrappers = dict(vars(own)), repr((own.model_patcher.wrappers, own.model_options))
    graph = {"guider": own, "sampler": sampler, "sigmas": sigmas, "positive": None, "negative": None}
    text = compare(None, taus="4", cache_storage="cpu", **graph, **advanced)[2]
    assert vars(own) == before and repr((own.model_patcher.wrappers, own.model_options)) == wrappers

    full = custom_sample(guider(model), sampler, sigmas)
    cached = custom_sample(guider(kit.cached(model, tau=4.0, cache_storage="cpu", **advanced)), sampler, sigmas)
    assert "16 steps from the connected sigmas, the connected sampler, the connected guider and seed 4." in text
    compared, patched = records
    assert compared.settings == patched.settings and f"{patched.computed} of 16 computed" in text
    assert figure(text, "τ", "PSNR ") == psnr(cached, full)
    fewer = custom_sample(guider(model), sampler, torch.linspace(0.98, 0, patched.computed + 1))
    assert figure(text, "just", "PSNR ") == psnr(fewer, full)


def test_with_nothing_skipped_the_result_is_identical_and_has_no_rival(trained):
    sampler = comfy.samplers.ksampler("euler", {"s_churn": 1.0})  # draws from the global generator
    text = compare(trained("sd35"), taus="1", steps=4, start_percent=1.0, sampler=sampler)[2]
    assert "PSNR 100.0" in text and "nothing skipped" in text and "fewer steps" not in text


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"model": None}, "connected to model.*a guider"),
        ({"positive": None, "negative": None}, "connected to positive or negative"),
        ({"latent_image": None}, "connected to latent_image"),
        ({"vae": None}, "connected to vae"),
        ({"sigmas": torch.zeros(0)}, "holds no step"),
    ],
)
def test_what_is_missing_is_named(trained, inputs, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"model": trained("sd35")} | inputs)


def test_only_two_decoded_videos_are_held_at_once():
    class Watched(VAE):
        def decode(self, latent):
            assert sum(alive() is not None for alive in decoded) <= 1
            pixels = super().decode(latent).contiguous().numpy()
            decoded.append(weakref.ref(pixels))
            return torch.from_numpy(pixels)

    decoded, (latent, positive, negative) = [], untrained.inputs("Wan 2.1 T2V")
    inputs = {"positive": positive, "negative": negative, "steps": 10, "min_psnr": 5, "cfg": 1.0}
    _, tau, text = compare(untrained.build("Wan 2.1 T2V"), Watched("Wan21"), latent, **inputs)
    assert tau == 8 and len(decoded) == 5 and re.search(r"worst is frame \d of 9", text)


@pytest.mark.parametrize(("name", "vae"), [("LTX-2", None), ("LTX-2", OldSound()), ("MiniMax H3", Sound())])
def test_a_videos_sound_is_measured(name, vae):
    if not untrained.is_available(name):
        pytest.skip("not in this ComfyUI")
    model, (latent, positive, _) = untrained.build(name), untrained.inputs(name)
    guiders = [custom.BasicGuider.execute(one, positive)[0] for one in (kit.cached(model, tau=6), model)]
    sampler, sigmas = comfy.samplers.ksampler("euler"), kit.sigmas(model, "simple", 10)
    text = compare(None, FirstChannels(), latent, guider=guiders[1], taus="6", steps=10, audio_vae=vae)[2]
    audio = [custom_sample(guider, sampler, sigmas, {"samples": latent}).unbind()[1] for guider in guiders]
    sounds = [OldSound().decode(one) for one in audio] if vae else audio
    assert figure(text, "τ", "audio SNR ") == snr(*sounds, decoded=bool(vae))
    assert "PSNR" in text and ("from the latent" in text) == (vae is None)


@pytest.mark.parametrize("vae", [None, Sound()])
def test_audio_alone_chooses_tau_by_its_snr(trained, vae):
    model = trained("sd35").clone()
    model.add_object_patch("latent_format", comfy.latent_formats.ACEAudio())
    latent = torch.full((1, 16, 8, 8), 1e-3)  # an empty one would be given ACE's channels
    try:
        full, *cached = (kit.sample(kit.cached(model, tau=tau), 12, 4, latent=latent) for tau in (0, 1, 8))
        expected = [snr(*map(OldSound().decode, (one, full))) if vae else snr(one, full, False) for one in cached]
        _, tau, text = compare(model, vae, latent, steps=12, min_psnr=sum(one.expected for one in expected) / 2)
    finally:
        model.unpatch_model()
    assert [figure(text, f"τ = {tau}", "audio SNR ") for tau in (1, 8)] == expected
    assert tau == 1 and "dB of audio SNR" in text and "PSNR" not in text


def tone(rate=8000, seconds=1.024, channels=2):
    times = torch.arange(round(rate * seconds)) / rate
    return {"waveform": torch.sin(2000 * times).expand(1, channels, -1), "sample_rate": rate}


def video(frames, audio=None, fps=16):
    return InputImpl.VideoFromComponents(Types.VideoComponents(frames, Fraction(fps), audio))


def test_two_results_show_their_worst_frame_and_place():
    generator = torch.Generator().manual_seed(0)
    frames = torch.rand(7, 96, 192, 3, generator=generator) * 0.7
    changed = frames + 0.01
    changed[5, 80:, 20:52] += 0.25
    noisy = tone() | {"waveform": tone()["waveform"] + 0.05 * torch.randn(1, 2, 8192, generator=generator)}
    results = video(frames, tone()), video(changed, noisy)
    text = OriCacheCompareResults.execute(*results)[1]
    psnrs = [peak_signal_noise_ratio(a, b) for a, b in zip(frames.numpy(), changed.numpy(), strict=True)]
    pooled = peak_signal_noise_ratio(frames.numpy(), changed.numpy())
    assert figure(text, "result", "PSNR ") == pytest.approx(pooled, abs=0.06)
    assert figure(text, "result", "frame 6 of 7, at ") == pytest.approx(psnrs[5], abs=0.06)
    assert figure(text, "result", "audio SNR ") == snr(noisy["waveform"], tone()["waveform"])
    (row,) = compare_results(*results).rows
    for cell, source in zip(row.cells, (frames, changed), strict=True):
        assert torch.equal(row.spot.crop(cell.view.picture), source[5, 80:, 20:52])


@pytest.mark.parametrize("height", [138, 139, 300])
def test_every_row_of_a_tall_picture_counts_once_in_ssim(height):
    reference, noise = torch.rand(2, 1, height, 24, 3, generator=torch.Generator().manual_seed(0))
    result = reference.lerp(noise, torch.linspace(0, 1, height).view(-1, 1, 1))
    options = {"data_range": 1, "channel_axis": -1, "gaussian_weights": True, "use_sample_covariance": False}
    expected = structural_similarity(reference[0].numpy(), result[0].numpy(), **options)
    text = OriCacheCompareResults.execute(reference, result)[1]
    assert figure(text, "result", "SSIM ") == pytest.approx(expected, abs=0.0006)


def test_identical_pictures_do_not_hide_the_others():
    reference = grey(4)
    result = torch.cat([reference[:2], reference[2:] + 0.1])
    assert figure(OriCacheCompareResults.execute(reference, result)[1], "result", "PSNR ") == 23.0


def test_a_tau_that_loses_to_fewer_steps_is_not_chosen(monkeypatch):
    row = Row([Cell("", [], None)] * 3, None)
    rows = {1.5: (row, [40, 35]), 3: (row, [33, 37])}  # the cache's dB, then that of fewer steps
    monkeypatch.setattr(comparison, "_measured", lambda *_: comparison._Measured(None, rows, [], True))
    sheet, tau = comparison.compare(None, list(rows), None, 25)
    assert tau == 1.5 and "and beats fewer steps is 1.5" in sheet.text()


def grey(count=1, height=16, width=16, channels=3):
    return torch.full((count, height, width, channels), 0.5)


@pytest.mark.parametrize(
    ("reference", "result", "note"),
    [
        (grey(3), video(grey(5)), "(3 and 5): compared up to frame 3"),
        (grey(channels=4), grey(), "4 and 3 channels"),
        (video(grey(), tone()), video(grey(), fps=24), "16 and 24 fps"),
        (video(grey(), tone()), grey(), "Only the reference has sound"),
        (tone(), video(grey(), tone()), "Only the result has pictures"),
        (tone(), tone(12000), "from 12000 Hz to the reference's 8000 Hz"),
        (tone(), tone(seconds=0.01), "1.024 s and 0.010 s"),
        (tone(), tone(channels=1), "mixed to mono"),
        (grey(1, 1, 300), grey(1, 1, 300), ""),
        (grey(1, 300, 2, 1), grey(1, 300, 2, 1), ""),
    ],
)
def test_unlike_results_are_aligned_and_it_is_said(reference, result, note):
    text = OriCacheCompareResults.execute(reference, result)[1]
    assert note in text and figure(text, "result", "SNR ") > 40


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (grey(width=24), "16×16 and result is 24×16.*Upscale Image"),
        (tone(), "of one kind"),
        (EMPTY, "VAE Decode"),
        (grey(0), "result is empty"),
    ],
)
def test_results_that_cannot_be_aligned_are_refused(result, message):
    with pytest.raises(ValueError, match=message):
        OriCacheCompareResults.execute(grey(), result)


@pytest.mark.parametrize("text", ["1,3,6", "6,3,1", "1, 3,6,1.0"])
def test_a_plain_list_needs_no_spaces(text):
    assert parse_taus(text) == [1, 3, 6]


@pytest.mark.parametrize(
    "text",
    ["0.5, 2, 3", "0.5,2,3", " 3;2 .5\n", "[0.5, 2.0, 3.]", "０.５，２，３", "0, 0.5\u00a02\t3, 3,", "\ufeff0.5 2 3"],
)
def test_taus_as_people_type_them(text):
    assert parse_taus(text) == [0.5, 2, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,5; 1,5", "one number or two"),
        ("0,5, 1,5", "one number or two"),
        (",5", "could be 0.5 or 5"),
        ("0,5,1", "0,5 could be one number or two"),
        ("0,5,1.5", "0,5 could be one number or two"),
        ("1,5,3", "1,5 could be one number or two"),
        ("1.5, fast", "'fast'"),
        ("-1", "not a number from 0 to 20"),
        ("nan", "not a number"),
        ("25", "not a number from 0 to 20"),
        ("", "needs 1 to 8"),
        ("1 2 3 4 5 6 7 8 9", "needs 1 to 8"),
        ("1 " * 200, "longer than 200"),
    ],
)
def test_unclear_taus_are_refused(text, message):
    with pytest.raises(ValueError, match=f"τ values to try.*{message}"):
        parse_taus(text)
