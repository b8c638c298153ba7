import asyncio
from pathlib import Path

import folder_paths
import imitated_packs
import nodes
import pytest
from miniatures import kit
from oricache.nodes.patch_model import OriCachePatchModel
from oricache.nodes.patch_pipe import OriCachePatchPipe

EXTRAS = ("custom_sampler", "primitive", "logic", "easycache")


@pytest.fixture(scope="package", autouse=True)
def installed():
    before = dict(nodes.NODE_CLASS_MAPPINGS)
    for name in EXTRAS:
        path = Path(nodes.__file__).with_name("comfy_extras") / f"nodes_{name}.py"
        assert asyncio.run(nodes.load_custom_node(str(path), module_parent="comfy_extras"))
    ours = {one.__name__: one for one in (OriCachePatchModel, OriCachePatchPipe)}
    nodes.NODE_CLASS_MAPPINGS.update(imitated_packs.NODE_CLASS_MAPPINGS | ours)
    yield
    nodes.NODE_CLASS_MAPPINGS.clear()
    nodes.NODE_CLASS_MAPPINGS.update(before)


@pytest.fixture(autouse=True)
def folders(monkeypatch, tmp_path):
    monkeypatch.setattr(folder_paths, "user_directory", str(tmp_path))
    monkeypatch.setitem(folder_paths.folder_names_and_paths, "diffusion_models", ([str(kit.WEIGHTS)], {".safetensors"}))
    monkeypatch.setattr(folder_paths, "filename_list_cache", {})
