import json
import logging
import re
import subprocess
import sys

import benchmark
import comfy.ops
import nodes
import numpy as np
import pytest
import torch
from bench import baselines, forecasts, measuring, metrics, recipes, savings, sweep, third_party
from comfy.clip_model import CLIPTextModel
from comfy.taesd.taesd import TAESD
from comfy_extras.nodes_model_advanced import ModelSamplingSD3
from environment import MINIATURES, host_dir
from miniatures import kit, pretrained, untrained
from PIL import Image
from safetensors.torch import save_model

pytestmark = pytest.mark.newest_only

QUICK = ["--budget", "6/8"]


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setenv("ORICACHE_PREPARED", "1")
    yield
    logging.disable(logging.NOTSET)


def run(out, *arguments):
    """The table's rows, by method."""
    benchmark.main(["--out", str(out), *map(str, arguments)])
    lines = (out / "results.md").read_text(encoding="utf-8").splitlines()
    return {cells[1]: cells for line in lines if re.match(r"\| \d", line) for cells in [line[2:].split(" | ")]}


def saved(network, path, gain=1):
    untrained.randomise(network)
    for weight in network.parameters():
        weight.data *= gain if weight.ndim > 1 else 1
    save_model(network, path)
    return path


def test_spectrum_computes_its_published_steps():
    assert forecasts.growing_steps(50, 0.75) == [0, 1, 2, 3, 4, 6, 8, 11, 15, 20, 25, 31, 38, 46]
    assert forecasts.growing_steps(50, 3) == [0, 1, 2, 3, 4, 6, 11, 19, 30, 44]
    assert forecasts.growing_steps(20, 0.75, tail=3) == [0, 1, 2, 3, 4, 6, 8, 11, 15, 17, 18, 19]  # as its packs do


def test_taylorseer_by_hand():
    past = {step: torch.tensor(float(step**2)) for step in (0, 2, 4)}  # differences 2 and 6, and then 2
    assert [float(forecasts.taylor(order)(past, 7)) for order in (0, 1, 2)] == [16, 16 + 6 * 3, 16 + 6 * 3 + 2 * 9 / 2]


def test_speckcast_follows_each_band_on_its_own_clock():
    """Two cosines of unequal power, each linear in its own sigmoid((log SNR + log power) / 2)."""
    waves = torch.cos(torch.pi * (torch.arange(16) + 0.5) / 16 * torch.tensor([[0], [15]]))
    flat, fine = (torch.outer(wave, wave) for wave in waves)
    ratios = np.geomspace(30, 0.05, 12)
    in_top_band = sum(np.hypot(i, j) / 16 / 2**0.5 >= 0.5 for i in range(16) for j in range(16))

    def value(step):
        return flat / (1 + ratios[step] / 16) + fine / (1 + ratios[step] / (8 / in_top_band**0.5))

    forecast = forecasts.SpecKCast(ratios, (flat + fine)[None], slope_life=1e9)
    torch.testing.assert_close(forecast({step: value(step) for step in (0, 3, 5)}, 8), value(8), atol=0.01, rtol=0)


def test_postcache_redoes_a_gap_exactly_where_the_velocity_is_straight_in_the_step(trained):
    model, levels = trained("sd35").clone(), kit.sigmas(trained("sd35"), "simple", 14).tolist()
    model.set_model_unet_function_wrapper(lambda _, c: c["input"] - c["timestep"][0] * levels.index(c["timestep"][0]))
    torch.testing.assert_close(kit.sample(baselines.postcache(model, 14, 6), 14), kit.sample(model, 14))


@pytest.mark.parametrize(("psnr", "ratio"), [(36, "2.00×"), (42, "1.00×"), (20, "over 4.00×"), (50, "under 1.00×")])
def test_the_work_for_the_same_closeness_by_hand(psnr, ratio):
    assert savings.less_work({4: 30, 16: 42}, 16, psnr) == ratio


def test_errors_are_pooled_before_they_are_put_in_decibels():
    assert measuring.pooled([100, 20]) == pytest.approx(23.01, abs=0.01)


def test_the_sweep_is_seeded_and_counts_its_losses(tmp_path):
    trials = sweep.trials()
    assert trials[7] == sweep.trial(sweep.SEEDS[7]) and len(set(map(str, trials))) >= 380
    outcomes = [sweep.Outcome(trials[n], 3, psnr, 30) for n, psnr in enumerate([20, 29.5, 40, 50.5])]
    assert sweep.summary(outcomes)[2:] == ["35.0", "20.0", "+5.0", "-10.0", "2", "1"]
    short = [one for one in trials if one.model == "sd35" and one.recipe.steps == 8][:2]
    assert "| All | 2 |" in sweep.sweep(short, measuring.Store(tmp_path / "results.sqlite"))


def test_a_rival_that_computes_every_step_changes_nothing(trained):
    model = trained("flux")
    for target in baselines.TARGETS:
        assert kit.sample(baselines.scheduled(model, 4, range(4), target), 4).equal(kit.sample(model, 4))
        assert not kit.sample(baselines.scheduled(model, 4, [0, 1, 3], target), 4).equal(kit.sample(model, 4))


def test_blur_shows_in_lpips_and_in_fine_detail():
    try:
        lpips = metrics.load_lpips()
    except pretrained.Unavailable as cause:
        pytest.skip(str(cause))
    sharp = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0)) * 0.4 + 0.3
    blurred = (sharp + torch.nn.functional.avg_pool2d(sharp, 3, 1, 1, count_include_pad=False)) / 2
    brighter = sharp + (blurred - sharp).square().mean().sqrt()
    blur, shift, same = (
        metrics.picture_metrics(one.movedim(1, -1), sharp.movedim(1, -1), lpips) for one in (blurred, brighter, sharp)
    )
    assert blur["psnr"] == pytest.approx(shift["psnr"], abs=0.01)
    assert blur["lpips"][0] > 5 * shift["lpips"][0] > same["lpips"][0] == 0
    assert blur["detail"][0] < 0.6 and shift["detail"] == pytest.approx([1])


def test_the_templates_are_read_whole():
    listed = {(one.model, one.recipe.sampler): one.recipe for one in recipes.templates()}
    assert len(listed) == 13 and listed["Wan 2.2", "euler"].split == 0.5
    assert [len(sigmas) for sigmas in listed["LTX-2", "euler_ancestral"].manual] == [9, 4]
    assert listed["MiniMax H3, distilled", "res_multistep"].shift == 12


def test_the_matrix_shows_fewer_steps_beside_ours(tmp_path):
    run(tmp_path, "--study", "matrix", "audio", "--miniature", "rough", "--count", 1)
    page = (tmp_path / "results.md").read_text(encoding="utf-8")
    cells = re.findall(r"\| rough \| (.*?) \| .*? \| ([\d.]+) / ([\d.]+)", page)
    assert len(cells) == 5 and all(float(ours) > float(fewer) for _, ours, fewer in cells)
    assert sum("†" in recipe for recipe, _, _ in cells) == 3 and "MiniMax H3" in page


PACK = """
from bench import baselines

class EveryNth:
    RETURN_TYPES, FUNCTION = ("MODEL",), "patch"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"model": ("MODEL",), "n": ("INT", {"default": 1}), "target": (["residual", "output"],)}}

    def patch(self, model, n, target):
        return (baselines.scheduled(model, 14, range(0, 14, n), target),)

NODE_CLASS_MAPPINGS = {"EveryNth": EveryNth}
"""


def test_an_installed_cache_node_joins_the_table_at_its_own_work(tmp_path):
    (tmp_path / "packs").mkdir()
    (tmp_path / "packs" / "every_nth.py").write_text(PACK)

    def table(rival):
        arguments = ["--miniature", "sd35", "--regime", "native", "--count", 1, "--budget", "8/14", "--method", "tuned"]
        command = [sys.executable, benchmark.__file__, "--out", tmp_path / "out", "--custom-nodes", tmp_path / "packs"]
        done = subprocess.run([*command, *map(str, arguments), "--rival", rival], capture_output=True, text=True)
        return done.stderr if done.returncode else (tmp_path / "out" / "results.md").read_text(encoding="utf-8")

    assert {"| 7.0 of 14 | EveryNth n=2", "| 7.0 of 14 | tuned"} <= set(
        re.findall(r"\| [^|]+ \| [^|]+(?= \|)", table("EveryNth n=2"))
    )


@pytest.mark.parametrize(
    ("rival", "message"),
    [
        ("KSampler", "not a cache node"),
        ("ModelSamplingSD3 shfit=2", "no input shfit. It has model, shift"),
        ("ModelSamplingSD3 shift=1,5", "must be FLOAT"),
    ],
)
def test_a_mistyped_rival_is_refused(monkeypatch, rival, message):
    monkeypatch.setitem(nodes.NODE_CLASS_MAPPINGS, "ModelSamplingSD3", ModelSamplingSD3)
    with pytest.raises(SystemExit, match=message):
        third_party.rival(rival)


def test_miniatures_are_compared_at_equal_work(tmp_path):
    rows = run(tmp_path, "--miniature", "sd35", "--regime", "megapixel", "--count", 1, "--budget", "8/14")
    assert len(rows) == 14
    assert {
        rows[method][0] for method in ("fewer steps", "FORA", "TaylorSeer", "Spectrum", "SpecKCast", "PoSTCache")
    } == {"8.0 of 14"}
    assert all(7 <= float(row[0].split()[0]) <= 10 for method, row in rows.items() if method != "uncached")
    psnr = {method: float(row[2].split()[0]) for method, row in rows.items()}
    assert psnr["uncached"] > psnr["tuned"] > psnr["fewer steps"]
    assert re.search(r"work of `tuned`: fewer steps (over )?1\.\d\d×", (tmp_path / "results.md").read_text("utf-8"))
    assert [Image.open(path).width > 300 for path in tmp_path.glob("*.png")] == [True, True]


def test_ordinary_model_files_through_the_stock_loaders(tmp_path):
    context = {"target": "torch.nn.Linear", "params": {"in_features": 4096, "out_features": 128}}
    network = untrained.build(
        "SD3.5 Large", adm_in_channels=2048, context_embedder_config=context
    ).model.diffusion_model
    config = json.loads((host_dir() / "comfy" / "sd1_clip_config.json").read_text())
    clip = CLIPTextModel(config, torch.float16, "cpu", comfy.ops.manual_cast)
    files = {
        "--model": saved(network, tmp_path / "model.safetensors"),
        "--text-encoder": saved(clip, tmp_path / "clip_l.safetensors"),
        "--vae": saved(TAESD(latent_channels=16), tmp_path / "vae.safetensors", 2),  # or it decodes grey
        "--prompts": tmp_path / "prompts.txt",
    }
    files["--prompts"].write_text("a harbour at dusk\n")
    rows = run(tmp_path / "out", *sum(files.items(), ()), "--size", 32, *QUICK)
    assert 10 < float(rows["tuned"][2].split()[0]) < 100


def test_framepack_files_and_resuming(tmp_path, monkeypatch):
    (tmp_path / "prompts.txt").write_text("a red ring racing\n")
    arguments = ["--model", kit.WEIGHTS / "framepack.safetensors", "--prompts", tmp_path / "prompts.txt", *QUICK]
    arguments += ["--start-image", MINIATURES / "start.png", "--size", 32, "--sections", 2]
    arguments += ["--method", "teacache", "taylorseer", "pab", "tuned"]
    runs, stock = [], measuring.Meter.run

    def counted(meter, plan, case):
        runs.append(plan)
        if len(runs) == 12:
            raise KeyboardInterrupt
        return stock(meter, plan, case)

    monkeypatch.setattr(measuring.Meter, "run", counted)
    with pytest.raises(SystemExit, match="same command"):
        run(tmp_path / "out", *arguments)
    rows = run(tmp_path / "out", *arguments)
    assert runs[12].steps == runs[11].steps and {"TeaCache's way", "TaylorSeer", "PAB", "tuned"} < rows.keys()
    done = len(runs)
    assert run(tmp_path / "out", *arguments) == rows and len(runs) == done
    with pytest.raises(SystemExit, match="another --cfg"):
        run(tmp_path / "out", *arguments, "--cfg", 2)


@pytest.mark.parametrize("saved_as", ["a café\nb c", "\ufeffa café\r\n\r\nb c\r\n", " a café \rb\u00a0c\t\n\n"])
def test_prompts_as_editors_save_them(tmp_path, saved_as):
    (tmp_path / "prompts.txt").write_bytes(saved_as.encode())
    assert benchmark.read_prompts(tmp_path / "prompts.txt") == ["a café", "b c"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("café".encode("cp1252"), "UTF-8"),
        ("a".encode("utf-16-le"), "UTF-8"),
        (b" \n", "no prompt"),
        (b"a" * 2**21, "1 MiB"),
    ],
    ids=["cp1252", "utf-16", "empty", "large"],
)
def test_unreadable_prompts_are_refused(tmp_path, content, message):
    (tmp_path / "prompts.txt").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        benchmark.read_prompts(tmp_path / "prompts.txt")
