import functools
import os
from contextlib import contextmanager

import inprocess
import pytest
import torch

inprocess.start()
if os.environ.get("PYTEST_XDIST_WORKER"):
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def records(monkeypatch, request):
    """The record of every run in the test, oldest first. One that failed open fails the test, as it hides a fault."""
    from oricache.nodes.framepack.sampling import video as sampling
    from oricache.nodes.host import patch
    from oricache.nodes.reporting import store

    seen = []

    @contextmanager
    def keeping(record, *args):
        seen.append(record)
        with store.reporting(record, *args) as report:
            yield report

    for module in (patch, sampling):
        monkeypatch.setattr(module, "reporting", keeping)
    yield seen
    if not request.node.get_closest_marker("fails_open"):
        assert not [note for record in seen for note in record.notes if "OriCache failed" in note]


@pytest.fixture(autouse=True)
def forget_orphaned_models():
    """While ComfyUI lists a model that outlived its patcher, it collects all garbage at every run, which is slow."""
    yield
    from comfy.model_management import current_loaded_models

    current_loaded_models[:] = [one for one in current_loaded_models if not one.is_dead()]


@pytest.fixture(scope="session")
def trained():
    """Loads a trained miniature once. Clone it before changing it."""
    from miniatures import kit

    return functools.cache(kit.load)


@pytest.fixture(scope="session")
def pretrained():
    """The module, once its model is downloaded."""
    from miniatures import pretrained

    try:
        pretrained.unet()
    except pretrained.Unavailable as cause:
        pytest.skip(str(cause))
    return pretrained


@pytest.fixture(params=["flux", "sd35"])
def family(request):
    return request.param


@pytest.fixture(params=["tuned", "paper"])
def method(request):
    return request.param
