"""Drives and reads the nodes' panels."""

import base64
import itertools
import re

from playwright.sync_api import expect
from served_kit import ids_of, inputs_of, reported_runs

PATCH, VIDEO, REPORT, SCRIPTED = "OriCachePatchModel", "ARCacheFramePackSampler", "OriCacheReport", "ScriptedSampler"
LAST_RUN = r"Last run at \d+:\d\d:\d\d(\s[AP]M)?"
EMPTY = {"nodes": [], "links": [], "version": 0.4}
_seeds = itertools.count(1000, 100)


def pattern_of(run):
    order = [one["section"] for one in run["playback"]] or range(run["sections"])
    return [[step["computed"] for step in run["steps"] if step["section"] == section] for section in order]


class Panels:
    def __init__(self, editor):
        self.editor, self.page = editor, editor.page
        self.presets = self.own(".oricache-presets button:visible")
        self.lit = self.own(".oricache-button[aria-pressed=true]:visible")
        self.toast = self.page.locator(".p-toast, [data-testid=toast-viewport]").filter(has_text=re.compile(r"\w"))

    def _within(self, panel, selector):
        return self.page.locator(f"{panel}:visible {selector}:not([hidden])")

    def own(self, selector):
        """In the nodes that have presets."""
        return self._within(".oricache:has(.oricache-presets):not(.oricache-sidebar, dialog)", selector)

    def report(self, selector):
        return self._within(".oricache:not(:has(.oricache-presets))", selector)

    def sidebar(self, selector):
        return self._within(".oricache-sidebar", selector)

    def dialog(self, selector):
        return self._within(".oricache-dialog", selector)

    def load(self, script=(), **patch):
        """A new workflow: loader 1, patch node 2, scripted sampler 3 and report 4."""
        self.editor.replace(EMPTY)
        self.editor.js(
            """const places = [[-400, 0], [0, 0], [400, 420], [400, 0]];
            const nodes = it.types.map((type, i) => add(type, places[i]));
            ['model', 'model', 'samples'].forEach((name, i) => wire(nodes[i], nodes[i + 1], name));
            it.values.forEach((values, i) => Object.entries(values).forEach((pair) => set(nodes[i], ...pair)));
            remember()""",
            {
                "types": ["UNETLoader", PATCH, SCRIPTED, REPORT],
                "values": [
                    {"unet_name": "flux.safetensors"},
                    patch,
                    {"seed": self.seed(), "control_after_generate": "fixed", **dict(script)},
                ],
            },
        )
        self.editor.look_at(PATCH)

    @staticmethod
    def seed():
        """One that no earlier test has left in ComfyUI's cache."""
        return next(_seeds)

    def expect_last_run(self, preset):
        """The one run on the patch node."""
        expect(self.own(".oricache-setup")).to_have_text(re.compile(f"^{LAST_RUN} · {preset} · "))

    def open_sidebar(self):
        self.page.get_by_role("button", name="OriCache", exact=True).click()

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
        self.own(".oricache-steps").first.wait_for()
        return self.own(".oricache-steps").evaluate_all(
            """rows => rows.map((row) => Array.from({ length: row.viewBox.baseVal.width }, (_, i) =>
                row.querySelector('.computed').isPointInFill(new DOMPoint(i + 0.5, row.viewBox.baseVal.height - 5))))"""
        )

    def filled_share(self):
        return self.own("path.computed").evaluate(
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

    def update(self, prompt_id, section, count):
        """Carries a held run on as the server would. Returns how many rows were redrawn."""
        (run,) = self.editor.server.call(f"/oricache/prompts/{prompt_id}")["runs"]
        return self.editor.js(
            """const { id, evaluations } = it.run;
            const redrawn = new Set();
            const observer = new MutationObserver((changes) =>
                changes.forEach(({ target }) => redrawn.add(target.closest('.oricache-row'))));
            for (const rows of document.querySelectorAll('.oricache-rows')) {
                observer.observe(rows, { subtree: true, childList: true, attributes: true });
            }
            for (let i = 0; i < it.count; i++) {
                const steps = [{ computed: i % 3 === 0, section: it.section, bar: 0.5 }];
                const first_step = evaluations + i;
                const run = { id, steps, first_step, evaluations: first_step + 1, headline: `${i}` };
                app.api.dispatchCustomEvent('oricache.run', { run });
                await new Promise(requestAnimationFrame);
                const headlines = [...document.querySelectorAll('.oricache-headline')];
                if (!headlines.some((one) => one.textContent === `${i}`)) throw Error('not drawn');
            }
            observer.disconnect();
            return redrawn.size""",
            {"section": section, "count": count, "run": run},
        )
