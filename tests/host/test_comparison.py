import re

import comfy.utils
import folder_paths
import pytest
import torch
from comfy_extras.nodes_easycache import LazyCacheNode
from miniatures import kit, untrained, words
from miniatures.encoders import VAE
from oricache.nodes.compare import OriCacheCompare
from oricache.nodes.reporting.comparison import parse_taus
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

SAMPLING = {"seed": 4, "steps": 20, "cfg": 3.5, "sampler_name": "euler", "scheduler": "simple", "denoise": 1.0}


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_paths, "temp_directory", str(tmp_path))

    def run(model, vae="SD3", latent=(1, 16, 8, 8), **inputs):
        usual = {"positive": kit.prompts(1, 4), "negative": words.conditioning(""), "taus": "1, 8", "min_psnr": 30}
        inputs = usual | SAMPLING | {"cache_order": 1, "alpha": 0.5, "method": "tuned"} | inputs
        with torch.inference_mode():
            return OriCacheCompare.execute(model, VAE(vae), {"samples": torch.zeros(latent)}, **inputs).result

    return run


def test_figures_match_a_library_and_ignore_caches_already_on_the_model(trained, compare):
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
    found = re.findall(r"PSNR ([\d.]+) dB, SSIM ([\d.]+)", text)
    for (psnr, ssim), library in zip(found, expected, strict=True):
        assert float(psnr) == pytest.approx(library[0], abs=0.06)
        assert float(ssim) == pytest.approx(library[1], abs=0.01)
    assert tau == 1
    assert sheet.ndim == 4 and sheet.shape[2] > 3 * 256


def test_no_tau_close_enough_gives_zero_under_one_progress_bar(trained, compare, monkeypatch):
    updates = []
    monkeypatch.setattr(
        comfy.utils.ProgressBar, "update_absolute", lambda _, done, total, *__: updates.append((done, total))
    )
    _, tau, text = compare(trained("sd35"), min_psnr=99)
    assert tau == 0 and "No τ tried" in text
    assert updates[:61] == [(done, 61) for done in range(1, 62)]


def test_videos_can_be_compared(compare):
    _, positive, negative = untrained.inputs("Wan 2.1 T2V")
    inputs = {"positive": positive, "negative": negative, "steps": 10, "min_psnr": 5}
    assert compare(untrained.build("Wan 2.1 T2V"), "Wan21", (1, 16, 3, 8, 8), **inputs)[1] == 8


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
    with pytest.raises(ValueError, match=message):
        parse_taus(text)
