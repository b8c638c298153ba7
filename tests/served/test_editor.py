"""The real editor in headless Chromium. Screenshots go to output/screenshots."""

import base64

import pytest
import workflow_files
from environment import ROOT
from playwright.sync_api import expect
from served_kit import FROZEN, SHIPPED, demo_workflow, ids_of, inputs_of, reported_runs

pytestmark = [pytest.mark.newest_only, pytest.mark.xdist_group("server")]
expect.set_options(timeout=30_000)

PATCH, VIDEO = "OriCachePatchModel", "ARCacheFramePackSampler"
MARKUP = '<img src=x onerror="window.hacked=1"><b>bold</b>'


def load_small(editor, **patch):
    editor.load(demo_workflow())
    editor.set_widgets("EmptySD3LatentImage", batch_size=1)
    editor.set_widgets(PATCH, **patch)
    editor.look_at(PATCH)


def run_and_match(editor):
    """Queues the graph, and checks the timeline against the report."""
    outputs = editor.run()
    (run,) = reported_runs(outputs, ids_of(editor.exported()[1], "OriCacheReport")[0])
    expect(editor.page.locator(".oricache-headline:visible").first).to_have_text(run["headline"])
    rows = [[step["computed"] for step in run["steps"] if step["section"] == n] for n in range(run["sections"])]
    assert rows in editor.timelines()
    return outputs


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_shipped_workflow_opens_whole(editor, schemas, path):
    workflow = workflow_files.read(path)
    editor.load(workflow)
    assert (
        editor.js("return app.rootGraph.nodes.filter((node) => !(node.type in LiteGraph.registered_node_types)).length")
        == 0
    )
    saved, prompt = editor.exported()
    assert sorted(link[:3] for link in saved["links"]) == sorted(link[:3] for link in workflow["links"])
    assert prompt == workflow_files.to_prompt(workflow, schemas)


def test_released_workflows_keep_their_values(editor):
    for path in FROZEN:
        editor.load(workflow_files.read(path))
        now = editor.exported()[1]
        for key, node in workflow_files.read(path.with_suffix(".api.json")).items():
            assert "Cache" not in node["class_type"] or node["inputs"].items() <= now[key]["inputs"].items()


@pytest.mark.parametrize("vue", [True, False], ids=["vue", "classic"])
@pytest.mark.parametrize(
    ("name", "kind", "knob", "fast"), [("pictures", PATCH, "tau", 3), ("video", VIDEO, "delta", 0.2)]
)
def test_presets_and_timeline(editor, vue, name, kind, knob, fast):
    editor.setting("Comfy.VueNodes.Enabled", vue)
    editor.load(demo_workflow(name))
    editor.look_at(kind)
    presets = editor.page.locator(".oricache-preset:visible")
    presets.filter(has_text="paper").first.click()
    assert inputs_of(editor.exported()[1], kind)["method"] == "paper"
    presets.get_by_text("fast", exact=True).click()
    assert inputs_of(editor.exported()[1], kind).items() >= {knob: fast, "method": "tuned"}.items()
    expect(editor.page.locator(".oricache-preset[aria-pressed=true]:visible")).to_have_text("fast")
    run_and_match(editor)  # the second renderer finds the sampler in ComfyUI's cache

    colours = set()
    for theme in ("light", "dark"):
        editor.setting("Comfy.ColorPalette", theme)
        editor.page.wait_for_timeout(700)
        editor.page.screenshot(
            path=ROOT / "output" / "screenshots" / f"{name}-{'vue' if vue else 'classic'}-{theme}.png"
        )
        colours.add(editor.page.locator(".oricache:visible").evaluate("panel => getComputedStyle(panel).color"))
    assert len(colours) == 2


def test_the_timeline_fills_in_while_sampling(editor):
    load_small(editor, tau=0.9)
    editor.js(
        """window.waiting = new Set();
        new MutationObserver(() => waiting.add(document.querySelectorAll('.oricache-step.waiting').length))
            .observe(document.body, {childList: true, subtree: true})"""
    )
    run_and_match(editor)
    assert len(editor.js("return [...waiting]")) > 10


def test_the_reason_shows_when_nothing_is_skipped(editor):
    load_small(editor, tau=0)
    run_and_match(editor)
    expect(editor.page.locator(".oricache-headline:visible")).to_contain_text("the cache is off")


def test_two_samplers_on_one_model_with_markup_in_a_title(editor):
    load_small(editor)
    editor.js(
        """const other = app.rootGraph.nodes.findLast((node) => node.type === 'KSampler');
        find('OriCachePatchModel').connect(0, other, 0);
        other.title = it;
        other.widgets.find((widget) => widget.name === 'steps').value = 12""",
        MARKUP,
    )
    editor.run()
    runs = editor.page.locator(".oricache-run:visible")
    expect(runs.filter(has_text=MARKUP)).to_contain_text("of 12 computed,")
    expect(runs.filter(has_text="Cached sampler")).to_contain_text("of 28 computed,")
    assert editor.page.locator(".oricache img, .oricache b").count() == 0
    assert not editor.js("return window.hacked")


def test_in_a_subgraph(editor):
    load_small(editor, tau=2.2)
    editor.js("app.rootGraph.convertToSubgraph(new Set([find(it), find('KSampler')]))", PATCH)
    (run,) = reported_runs(editor.run(), ids_of(editor.exported()[1], "OriCacheReport")[0])
    editor.js(
        """const outer = app.rootGraph.nodes.find((node) => node.subgraph);
        app.canvas.openSubgraph(outer.subgraph, outer)"""
    )
    expect(editor.page.locator(".oricache-headline:visible")).to_have_text(run["headline"])


def test_another_tab_does_not_show_the_run(editor):
    load_small(editor)
    run_and_match(editor)
    load_small(editor)
    expect(editor.page.locator(".oricache-runs:visible")).to_contain_text("Run the graph")


def test_values_survive_saving_reloading_export_and_a_png(editor, server):
    values = {
        "tau": 0.35, "cache_order": 3, "alpha": 0.25, "method": "paper", "score": "magnitude", "start_percent": 0.1,
        "end_percent": 0.9, "max_consecutive_skips": 4, "cache_storage": "cpu",
    }  # fmt: skip
    load_small(editor, **values)
    outputs = run_and_match(editor)
    saved, prompt = editor.exported()
    assert next(node for node in saved["nodes"] if node["type"] == PATCH)["widgets_values"] == list(values.values())
    assert inputs_of(prompt, PATCH) == values | {"model": inputs_of(prompt, PATCH)["model"]}

    editor.page.reload()
    editor.ready()
    editor.load(saved)
    assert editor.exported()[1] == prompt

    load_small(editor)
    picture = server.path_of(outputs[ids_of(prompt, "SaveImage")[0]]["images"][0])
    editor.js(
        """const dataTransfer = new DataTransfer();
        const bytes = Uint8Array.from(atob(it), (c) => c.charCodeAt(0));
        dataTransfer.items.add(new File([bytes], 'a.png', {type: 'image/png'}));
        app.canvasEl.dispatchEvent(new DragEvent('drop', {dataTransfer, bubbles: true, cancelable: true}))""",
        base64.b64encode(picture.read_bytes()).decode(),
    )
    editor.page.wait_for_function("app.rootGraph.nodes.some((node) => node.widgets?.[0]?.value === 0.35)")
    assert editor.exported()[1] == prompt
