"""Workflows and nodes through the real server, with no browser attached."""

import json
import re
import time

import av
import pytest
import workflow_files
from environment import ROOT
from PIL import Image
from served_kit import (
    FROZEN,
    SHIPPED,
    demo_workflow,
    ids_of,
    inputs_of,
    reported_runs,
    skip_if_too_new,
    with_miniatures,
)
from serving import PACK_NAME

pytestmark = pytest.mark.xdist_group("server")


@pytest.fixture
def prompt(schemas):
    small = workflow_files.to_prompt(demo_workflow(), schemas)
    inputs_of(small, "EmptySD3LatentImage").update(width=64, height=64, batch_size=1)
    return small


def shipped(path, schemas):
    return with_miniatures(workflow_files.to_prompt(workflow_files.read(path), schemas), path.stem)


def ours(schemas):
    return {name: schema for name, schema in schemas.items() if schema["python_module"].endswith(PACK_NAME)}


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_shipped_workflow_runs(server, schemas, path):
    skip_if_too_new(path, schemas)
    prompt = shipped(path, schemas)
    outputs = server.run(prompt)
    *earlier, run = reported_runs(outputs, ids_of(prompt, "OriCacheReport")[0])
    assert len(earlier) == ("Wan" in path.stem)
    assert run["computed"] <= (0.75 if "Turbo" in path.stem else 0.7) * run["evaluations"]
    promised = re.search(r"computes (\d+) of (\d+) steps", path.read_text(encoding="utf-8"))  # by the note
    assert not promised or promised.groups() == (str(run["computed"]), str(run["evaluations"]))
    saved = server.path_of(outputs[(ids_of(prompt, "SaveImage") or ids_of(prompt, "SaveVideo"))[0]]["images"][0])
    with av.open(str(saved)) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    lengths = {"one frame": 1, "video to video": 37, "FramePack": 73, "MiniMax": 22, "Wan": 9}
    assert len(frames) == next((count for name, count in lengths.items() if name in path.stem), 1)
    assert frames[-1].std() > 5
    if "MiniMax" in path.stem:
        with av.open(str(saved)) as container:
            assert max(frame.to_ndarray().std() for frame in container.decode(audio=0)) > 0.01


@pytest.mark.parametrize("path", FROZEN, ids=lambda path: path.stem)
def test_a_released_workflow_keeps_its_meaning(schemas, path):
    skip_if_too_new(path, schemas)
    now = workflow_files.to_prompt(workflow_files.read(path), schemas)
    then = workflow_files.read(path.with_suffix(".api.json"))
    for key, node in then.items():
        if "Cache" in node["class_type"]:
            assert node["inputs"].items() <= now[key]["inputs"].items()


def test_examples_are_listed_with_thumbnails_and_frozen(server):
    assert sorted(server.call("/workflow_templates")[PACK_NAME]) == sorted(path.stem for path in SHIPPED)
    assert all(Image.open(path.with_suffix(".jpg")).width >= 400 for path in SHIPPED)
    assert {path.name for path in SHIPPED} <= {path.name for path in FROZEN}


def test_every_node_has_tooltips_aliases_and_a_help_page(schemas):
    assert set(ours(schemas)) == {page.stem for page in (ROOT / "js" / "docs").glob("*.md")}
    for name, schema in ours(schemas).items():
        inputs = schema["input"]["required"] | schema["input"].get("optional", {})
        assert all(options["tooltip"] for _, options in inputs.values())
        assert all(schema["output_tooltips"]) and schema["search_aliases"]
        page = (ROOT / "js" / "docs" / f"{name}.md").read_text(encoding="utf-8")
        assert [field for field in inputs if f"`{field}`" not in page] == []


def test_the_report_stays_right_behind_a_cached_sampler(server, prompt):
    (patch,), (report,) = ids_of(prompt, "OriCachePatchModel"), ids_of(prompt, "OriCacheReport")
    first = prompt[report]["inputs"]["samples"][0]
    prompt["second"] = {"class_type": "KSampler", "inputs": prompt[first]["inputs"] | {"steps": 12}}
    prompt["second report"] = {"class_type": "OriCacheReport", "inputs": {"samples": ["second", 0]}}
    prompt[patch]["inputs"]["tau"] = 1.7
    server.run({key: node for key, node in prompt.items() if key != report})
    prompt["second"]["inputs"]["steps"] = 16
    entry = server.wait(server.queue(prompt))
    assert first in dict(entry["status"]["messages"])["execution_cached"]["nodes"]
    counts = [[run["evaluations"] for run in reported_runs(entry["outputs"], key)] for key in (report, "second report")]
    assert counts == [[28], [16]]
    assert "of 28 steps computed" in entry["outputs"][report]["text"][0]
    assert Image.open(server.path_of(entry["outputs"][report]["images"][0])).width == 960


def test_the_report_on_an_uncached_sampler_says_so(server, prompt):
    (report,) = ids_of(prompt, "OriCacheReport")
    prompt[report]["inputs"]["samples"] = [ids_of(prompt, "KSampler")[1], 0]
    outputs = server.run(prompt)
    assert reported_runs(outputs, report) == []
    assert outputs[report]["text"][0].startswith("No sped-up sampler")


def test_compare_feeds_its_tau_to_the_patch_node_and_can_be_cancelled(server, schemas):
    prompt = shipped(ROOT / "workflows" / "OriCache Compare.json", schemas)
    inputs_of(prompt, "OriCacheCompare").update(steps=9000)
    queued = server.queue(prompt)
    while "/9000 [" not in (server.base / "server.log").read_text(errors="replace"):  # its progress bar
        assert not server.call(f"/history/{queued}")
        time.sleep(0.05)
    server.call("/interrupt", {})
    assert server.wait(queued)["status"]["messages"][-1][0] == "execution_interrupted"

    inputs_of(prompt, "OriCacheCompare").update(steps=20, taus="2.5 0.5", min_psnr=1)
    (run,) = reported_runs(server.run(prompt), ids_of(prompt, "OriCacheReport")[0])  # not the comparison's own
    assert run["settings"]["tau"] == 2.5 and run["notes"] == []
    inputs_of(prompt, "OriCachePatchModel").update(method="paper")
    (run,) = reported_runs(server.run(prompt), ids_of(prompt, "OriCacheReport")[0])
    assert "tried it with another method" in run["notes"][0]


def test_bad_settings_fail_with_their_remedy(server, prompt):
    inputs_of(prompt, "OriCachePatchModel").update(start_percent=0.9, end_percent=0.1)
    with pytest.raises(RuntimeError, match="Lower start_percent"):
        server.run(prompt)


def test_a_prompt_needs_only_the_wired_inputs_and_its_runs_are_totalled_and_logged(server, schemas, prompt):
    for schema in (schema for name, schema in ours(schemas).items() if name.startswith("OriCache")):
        assert not any("default" in options for _, options in schema["input"].get("required", {}).values())
    (patch,), (report,) = ids_of(prompt, "OriCachePatchModel"), ids_of(prompt, "OriCacheReport")
    prompt[patch]["inputs"] = {"model": prompt[patch]["inputs"]["model"]}
    first = prompt[report]["inputs"]["samples"][0]
    changes = {"latent_image": [first, 0], "steps": 10, "sampler_name": "heun", "denoise": 0.5}
    prompt["second"] = {"class_type": "KSampler", "inputs": prompt[first]["inputs"] | changes}
    prompt[report]["inputs"]["samples"] = ["second", 0]
    wired = {name: value for name, value in prompt[first]["inputs"].items() if isinstance(value, list)}
    vae = [ids_of(prompt, "MiniatureVAE")[0], 0]
    prompt["compare"] = {"class_type": "OriCacheCompare", "inputs": wired | {"vae": vae, "steps": 2}}
    prompt_id = server.queue(prompt)
    outputs = server.wait(prompt_id)["outputs"]
    data = json.loads(outputs[report]["json"][0])
    assert data["runs"][0]["settings"]["tau"] == 1.5 and "τ = 0.75" in outputs["compare"]["text"][0]
    assert "of 19 model calls computed, in a run of 10 steps" in data["runs"][1]["headline"]
    names = ("computed", "evaluations", "seconds", "seconds_saved")
    assert data["total"] == {name: sum(run[name] for run in data["runs"]) for name in names}
    assert f"[prompt {prompt_id}, node second]" in (server.base / "server.log").read_text(errors="replace")


def test_a_report_after_a_loop_has_the_loops_runs(server, prompt):
    (report,) = ids_of(prompt, "OriCacheReport")
    script = {"model": [ids_of(prompt, "OriCachePatchModel")[0], 0], "seed": 0, "steps": 9, "sections": 1, "prompt": ""}
    loop = {
        "start": {"class_type": "ScriptedStartLoop", "inputs": {"body": "body", "end": "end"}},
        "body": {"class_type": "ScriptedSampler", "inputs": script | {"after": ["start", 0], "steps": 5}},
        "end": {"class_type": "ScriptedEndLoop", "inputs": {"samples": ["body", 0]}},
        report: {"class_type": "OriCacheReport", "inputs": {"samples": ["end", 0]}},
    }
    outputs = server.run({key: node for key, node in prompt.items() if node["class_type"] != "SaveImage"} | loop)
    assert sorted(run["evaluations"] for run in reported_runs(outputs, report)) == [5, 6, 7]


def test_a_chain_of_520_nodes_before_the_sampler(server, prompt):
    (direct,) = reported_runs(server.run(prompt), ids_of(prompt, "OriCacheReport")[0])
    sampler = prompt[inputs_of(prompt, "OriCacheReport")["samples"][0]]["inputs"]
    for link in range(520):
        prompt[f"link {link}"] = {
            "class_type": "LatentMultiply",
            "inputs": {"samples": sampler["latent_image"], "multiplier": 1},
        }
        sampler["latent_image"] = [f"link {link}", 0]
    (run,) = reported_runs(server.run(prompt), ids_of(prompt, "OriCacheReport")[0])
    assert run["computed"] == direct["computed"] < run["evaluations"]


def test_the_report_gives_each_patch_node_its_profile(server, prompt):
    model = inputs_of(prompt, "OriCachePatchModel")["model"]
    script = {"seed": 0, "steps": 9, "sections": 1, "prompt": "unusual"}
    prompt = {key: node for key, node in prompt.items() if node["class_type"] not in ("SaveImage", "OriCacheReport")}
    for stage, after in (("high", {}), ("low", {"after": ["high sampler", 0]})):
        prompt[stage] = {"class_type": "OriCachePatchModel", "inputs": {"model": model, "calibrate": True}}
        prompt[f"{stage} sampler"] = {"class_type": "ScriptedSampler", "inputs": script | after | {"model": [stage, 0]}}
    prompt["report"] = {"class_type": "OriCacheReport", "inputs": {"samples": ["low sampler", 0]}}
    data = json.loads(server.run(prompt)["report"]["json"][0])
    assert data["profile"] and data["profiles"] == {"high": data["profile"], "low": data["profile"]}
