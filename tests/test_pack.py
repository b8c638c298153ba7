import ast
import asyncio
import sys

import comfy.ldm.hunyuan_video.model
import environment
import oricache
import tomllib


def test_a_moved_host_symbol_costs_only_the_nodes_that_need_it(monkeypatch, caplog):
    for name in [name for name in sys.modules if name.startswith("oricache.nodes.framepack")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(oricache.nodes, "framepack", oricache.nodes.framepack)
    monkeypatch.delattr(comfy.ldm.hunyuan_video.model, "TokenRefiner")
    names = {node.__name__ for node in asyncio.run(asyncio.run(oricache.comfy_entrypoint()).get_node_list())}
    assert {"OriCachePatchModel", "OriCacheReport", "OriCacheCompare"} <= names
    assert "ARCacheFramePackLoader" not in names
    assert "TokenRefiner" in caplog.text


def test_the_mathematics_imports_no_comfyui():
    for path in (environment.ROOT / "nodes" / "caching").rglob("*.py"):
        depth = len(path.relative_to(environment.ROOT / "nodes" / "caching").parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "comfy" not in ast.unparse(node) and getattr(node, "level", 0) <= depth


def test_the_metadata_agrees_with_what_is_tested():
    project = tomllib.loads((environment.ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    assert project["tool"]["comfy"]["requires-comfyui"] == f">={environment.OLDEST}"
    assert project["project"]["dependencies"] == (environment.ROOT / "requirements.txt").read_text().split()
    assert all(path.stat().st_size <= 6e6 for path in (environment.MINIATURES / "weights").iterdir())
