"""Drives and reads the nodes' panels."""

import base64
import itertools

from served_kit import ids_of, inputs_of, reported_runs
from serving import PACK_NAME

PATCH, VIDEO, REPORT, SCRIPTED = "OriCachePatchModel", "ARCacheFramePackSampler", "OriCacheReport", "ScriptedSampler"
_seeds = itertools.count(1000, 100)


def pattern_of(run):
    order = [one["section"] for one in run["playback"]] or range(run["sections"])
    return [[step["computed"] for step in run["steps"] if step["section"] == section] for section in order]


class Panels:
    def __init__(self, editor):
        self.editor, self.page = editor, editor.page
        self.presets = self.page.locator(".oricache-presets button:visible")
        self.lit = self.page.locator(".oricache-button[aria-pressed=true]:visible")

    def own(self, selector):
        """In the panels that have presets."""
        return self.page.locator(f".oricache:has(.oricache-presets):visible {selector}:not([hidden])")

    def report(self, selector):
        return self.page.locator(f".oricache:not(:has(.oricache-presets)):visible {selector}:not([hidden])")

    def load(self, script=(), **patch):
        """A new tab: loader 1, patch node 2, scripted sampler 3 and report 4."""
        self.editor.js(
            """await app.loadGraphData({ nodes: [], links: [], version: 0.4 });
            const places = [[-400, 0], [0, 0], [400, 420], [400, 0]];
            const nodes = it.map((type, i) => app.rootGraph.add(LiteGraph.createNode(type, null, { pos: places[i] })));
            nodes.slice(1).forEach((node, i) => nodes[i].connect(0, node, 0))""",
            ["UNETLoader", PATCH, SCRIPTED, REPORT],
        )
        self.editor.set_widgets("UNETLoader", unet_name="flux.safetensors")
        self.editor.set_widgets(PATCH, **patch)
        self.editor.set_widgets(SCRIPTED, **{"seed": next(_seeds), "control_after_generate": "fixed", **dict(script)})
        self.editor.look_at(PATCH)
        self.editor.js("app.extensionManager.workflow.activeWorkflow.changeTracker.captureCanvasState()")

    def click(self, label):
        self.own("button").get_by_text(label, exact=True).click()

    def inputs(self, kind=PATCH):
        return inputs_of(self.editor.exported()[1], kind)

    def run(self):
        """The runs in the report."""
        return reported_runs(self.editor.run(), ids_of(self.editor.exported()[1], REPORT)[0])

    def queue(self, action=None):
        """The prompt's id, without waiting for it."""
        with self.page.expect_response(
            lambda one: one.url.endswith("/prompt") and one.request.method == "POST"
        ) as sent:
            action() if action else self.editor.js("await app.queuePrompt(0)")
        return sent.value.json()["prompt_id"]

    def drop(self, picture):
        self.editor.js(
            """const dataTransfer = new DataTransfer();
            const bytes = Uint8Array.from(atob(it[1]), (c) => c.charCodeAt(0));
            dataTransfer.items.add(new File([bytes], it[0], {type: 'image/png'}));
            app.canvasEl.dispatchEvent(new DragEvent('drop', {dataTransfer, bubbles: true, cancelable: true}))""",
            [picture.name, base64.b64encode(picture.read_bytes()).decode()],
        )
        self.page.wait_for_function(
            "name => app.extensionManager.workflow.activeWorkflow.path.includes(name)", arg=picture.stem
        )

    def rows(self):
        """Whether the middle of each step's box is filled."""
        return self.own(".oricache-steps").evaluate_all(
            """rows => rows.map((row) => Array.from({ length: row.viewBox.baseVal.width }, (_, i) =>
                row.querySelector('.computed').isPointInFill(new DOMPoint(i + 0.5, row.viewBox.baseVal.height - 5))))"""
        )

    def filled_share(self):
        return self.own(".computed").evaluate(
            """path => {
                const { width, height } = path.ownerSVGElement.viewBox.baseVal;
                const points = Array.from({ length: 9 * width }, (_, i) =>
                    new DOMPoint(Math.floor(i / 9) + 0.5, height - 1.5 - i % 9));
                return points.filter((point) => path.isPointInFill(point)).length / points.length;
            }"""
        )

    def bar_count(self):
        return sum(
            self.own(".bars").evaluate_all("all => all.map((one) => one.getAttribute('d').split('M').length - 1)")
        )

    def update(self, section, count):
        """Carries a held run on as the server would. Each message's milliseconds, and how many parts were redrawn."""
        return self.editor.js(
            """const { activeTab } = await import(`/extensions/${it.pack}/tabs.js`);
            const [tab, costs] = [activeTab(), []];
            const { order, evaluations } = tab.runs[0];
            const redrawn = new Set();
            const observer = new MutationObserver((changes) =>
                changes.forEach(({ target }) => redrawn.add(target.closest('.oricache-row'))));
            for (const rows of document.querySelectorAll('.oricache-rows')) {
                observer.observe(rows, { subtree: true, childList: true, attributes: true });
            }
            for (let i = 0; i < it.count; i++) {
                const steps = [{ computed: i % 3 === 0, section: it.section, bar: 0.5 }];
                const first_step = evaluations + i;
                const run = { order, steps, first_step, evaluations: first_step + 1, headline: `${i}` };
                const began = performance.now();
                app.api.dispatchCustomEvent('oricache.run', { tab: tab.mark, prompt: tab.prompt, run });
                for (let turn = 0; turn < 4; turn++) await null;
                document.body.getBoundingClientRect();
                costs.push(performance.now() - began);
                const headlines = [...document.querySelectorAll('.oricache-headline')];
                if (!headlines.some((one) => one.textContent === `${i}`)) throw Error('not drawn');
            }
            observer.disconnect();
            return [costs, redrawn.size]""",
            {"section": section, "count": count, "pack": PACK_NAME},
        )
