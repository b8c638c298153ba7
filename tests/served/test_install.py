"""The pack as others get it: cloned, or unpacked from the registry's archive, under any name."""

import subprocess
import sys
import zipfile

import archive
import demo
import pytest
from environment import ROOT
from PIL import Image
from serving import serve

pytestmark = pytest.mark.newest_only


def clone(custom_nodes):
    subprocess.run(["git", "clone", "--quiet", ROOT.as_uri(), custom_nodes / "My Caché v1.2"], check=True)


def unpack(custom_nodes):
    archive.build(custom_nodes.parent / "node.zip")
    with zipfile.ZipFile(custom_nodes.parent / "node.zip") as packed:
        assert not [name for name in packed.namelist() if name.startswith("tests") or name.endswith(".safetensors")]
        packed.extractall(custom_nodes / "nodes")


@pytest.mark.parametrize("install", [clone, unpack])
def test_an_installed_pack_runs_the_demo_graph(tmp_path, install):
    with serve(tmp_path, install) as server:
        assert "13 of 28 steps computed" in demo.pictures(server, tmp_path)
        assert any(script.endswith("/timeline.js") for script in server.call("/extensions"))


def test_the_archive_holds_nothing_that_the_registrys_scanner_flags(tmp_path):
    archive.build(path := tmp_path / "node.zip")
    assert archive.flagged(path) == []
    with zipfile.ZipFile(path, "a") as packed:
        packed.writestr("a.py", "model.eval()\nimportlib.import_module(name)\nserver.send_sync(a); live.send(0)")
        packed.writestr("b.js", "// node.connect(0, other, 0)")
    assert archive.flagged(path) == ["a.py:2: import_module", "a.py:3: .send(", "b.js:1: .connect("]


def test_the_demo_command(tmp_path):
    said = subprocess.check_output([sys.executable, ROOT / "tools" / "demo.py", "--out", tmp_path], encoding="utf-8")
    assert "13 of 28 steps computed" in said and "68 of 100 steps computed" in said
    assert Image.open(tmp_path / "pictures.png").width > 1000
    assert Image.open(tmp_path / "videos.webp").n_frames > 100


@pytest.mark.newest_only
def test_the_setting_for_every_prompt_survives_a_restart(tmp_path):
    with serve(tmp_path / "first", keep=tmp_path) as server:
        server.call("/oricache/settings", {"every_prompt": "fast"})
    with serve(tmp_path / "second", keep=tmp_path) as server:
        assert server.call("/oricache/settings") == {"every_prompt": "fast"}
