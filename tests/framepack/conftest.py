import folder_paths
import pytest
import torch
from miniatures import train, untrained, video_kit
from safetensors.torch import save_file


@pytest.fixture(scope="session")
def theirs():
    """diffusers' transformer with random weights."""
    network = train.framepack(heads=2, head_width=32, double=2, single=2).eval().requires_grad_(False)
    untrained.randomise(network)
    return network


@pytest.fixture(scope="session")
def checkpoint_file(theirs, tmp_path_factory):
    path = tmp_path_factory.mktemp("framepack") / "random.safetensors"
    save_file(theirs.state_dict(), path)
    return path


@pytest.fixture(scope="session")
def ours(checkpoint_file):
    """The same weights through the pack's loader, in float32."""
    model = video_kit.load(checkpoint_file)
    model.set_model_compute_dtype(torch.float32)
    return model


@pytest.fixture(scope="session")
def moving_shapes():
    return video_kit.load()


@pytest.fixture
def own_store(tmp_path, monkeypatch):
    """An empty store of sections."""
    monkeypatch.setattr(folder_paths, "user_directory", str(tmp_path))
