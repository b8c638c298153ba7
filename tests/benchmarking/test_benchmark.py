import json
import logging
import re

import benchmark
import comfy.ops
import lpips
import pytest
import torch
from bench import baselines, measuring
from comfy.clip_model import CLIPTextModel
from comfy.taesd.taesd import TAESD
from environment import MINIATURES, host_dir
from miniatures import kit, untrained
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


def saved(network, path):
    untrained.randomise(network)
    save_model(network, path)
    return path


def test_spectrum_computes_its_published_steps():
    assert baselines.spectrum_steps(50, 0.75) == [0, 1, 2, 3, 4, 6, 8, 11, 15, 20, 25, 31, 38, 46]
    assert baselines.spectrum_steps(50, 3) == [0, 1, 2, 3, 4, 6, 11, 19, 30, 44]


def test_miniatures_are_compared_at_equal_work(tmp_path):
    rows = run(tmp_path, "--miniature", "sd35", "--regime", "megapixel", "--count", 1, "--budget", "8/14")
    assert len(rows) == 10
    assert {rows[method][0] for method in ("fewer steps", "FORA", "Spectrum", "tuned")} == {"8.0 of 14"}
    assert all(7 <= float(row[0].split()[0]) <= 10 for method, row in rows.items() if method != "uncached")
    psnr = {method: float(row[2].split()[0]) for method, row in rows.items()}
    assert psnr["uncached"] > psnr["tuned"] > psnr["fewer steps"]
    assert all(Image.open(tmp_path / f"sd35-megapixel-{kind}.png").width > 300 for kind in ("plot", "sheet"))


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
        "--vae": saved(TAESD(latent_channels=16), tmp_path / "vae.safetensors"),
        "--lpips": saved(lpips.LPIPS(pretrained=False, pnet_rand=True), tmp_path / "lpips.safetensors"),
        "--prompts": tmp_path / "prompts.txt",
    }
    files["--prompts"].write_text("a harbour at dusk\n")
    rows = run(tmp_path / "out", *sum(files.items(), ()), "--size", 32, *QUICK)
    assert "LPIPS" in (tmp_path / "out" / "results.md").read_text(encoding="utf-8")
    assert 10 < float(rows["tuned"][2].split()[0]) < 100


def test_framepack_files_and_resuming(tmp_path, monkeypatch):
    (tmp_path / "prompts.txt").write_text("a red ring racing\n")
    arguments = ["--model", kit.WEIGHTS / "framepack.safetensors", "--prompts", tmp_path / "prompts.txt", *QUICK]
    arguments += ["--start-image", MINIATURES / "start.png", "--size", 32, "--sections", 2]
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
    assert runs[12].steps == runs[11].steps and {"TeaCache's way", "paper, order 4", "tuned"} < rows.keys()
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
