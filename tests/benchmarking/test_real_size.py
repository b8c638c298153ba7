"""The study at real size stays out of CI. Its parts are tried here on the miniatures."""

import folder_paths
import pytest
import torch
from bench import real_size, real_size_files, real_size_run
from miniatures import kit
from safetensors.torch import load_file

pytestmark = pytest.mark.newest_only


def test_the_flux_layout_has_the_published_number_of_weights():
    layout = real_size_files.flux_layout()
    assert (len(layout), real_size_files.size_of(layout)) == (780, 2 * 11_901_408_320)


def test_a_written_file_reads_back_with_the_library(tmp_path, monkeypatch):
    monkeypatch.setattr(real_size_files, "_POOL", 1000)
    layout = {"a.weight": ((70, 50), torch.float8_e4m3fn), "a.bias": ((70,), torch.bfloat16)}
    real_size_files.write(tmp_path / "a.safetensors", layout)
    weights = load_file(tmp_path / "a.safetensors")
    assert {name: (tuple(one.shape), one.dtype) for name, one in weights.items()} == layout
    assert weights["a.weight"].float().std(1).min() > 0.03


@pytest.mark.parametrize("kind", ["flux", "framepack"])
def test_a_case_samples_the_fewest_steps_that_skip_one(kind, monkeypatch, records):
    extensions = folder_paths.folder_names_and_paths["diffusion_models"][1]
    monkeypatch.setitem(folder_paths.folder_names_and_paths, "diffusion_models", ([str(kit.WEIGHTS)], extensions))
    monkeypatch.setattr(real_size_run.comfy_aimdo.control, "lib", None)
    result = real_size_run.measure(kind, f"{kind}.safetensors")
    plain, cached = result["uncached"], result["cached"]
    assert cached["computed"] == records[-1].computed < plain["computed"] == len(records[-1].steps) < 9
    assert cached["estimate"] == records[-1].seconds_saved > 0
    assert f"{cached['computed']} of {plain['computed']}" in real_size._sampling_row(kind, result)
