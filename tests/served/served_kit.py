"""Helpers for tests against the real server and editor."""

import json
import uuid

import pytest
import workflow_files
from environment import MINIATURES, ROOT

SHIPPED = sorted((ROOT / "workflows").glob("*.json"))
FROZEN = sorted(path for path in (ROOT / "tests" / "data" / "frozen").glob("*.json") if ".api" not in path.name)
RESUME_WIDGET = 17

# A workflow's miniature, as a trained file or an untrained kind, and its latent format. The others run on FLUX.
_MINIATURES = {
    "ARCache FramePack continue": ("framepack.safetensors", "HunyuanVideo"),
    "ARCache FramePack F1": ("framepack.safetensors", "HunyuanVideo"),
    "ARCache FramePack inverted": ("framepack.safetensors", "HunyuanVideo"),
    "ARCache FramePack one frame": ("framepack.safetensors", "HunyuanVideo"),
    "ARCache FramePack video to video": ("framepack.safetensors", "HunyuanVideo"),
    "OriCache MiniMax H3": ("MiniMax H3", None),
    "OriCache Qwen-Image": ("Qwen-Image", "Wan21"),
    "OriCache SD3.5 Large": ("sd35.safetensors", "SD3"),
    "OriCache Wan 2.2": ("Wan 2.1 T2V", "Wan21"),
    "OriCache Z-Image Turbo": ("Z-Image", "Flux"),
}


def demo_workflow(name="pictures"):
    workflow = workflow_files.read(MINIATURES / "workflows" / f"{name}.json")
    for node in workflow["nodes"]:
        if node["type"] == "ARCacheFramePackSampler":
            node["widgets_values"][RESUME_WIDGET:] = [False]  # so that each test really samples
    return workflow


def skip_if_too_new(path, schemas):
    if "MiniMax H3" in path.stem and "MiniMaxH3ImageToVideo" not in schemas:
        pytest.skip("this ComfyUI has no MiniMax H3")


def ids_of(prompt, kind):
    return [key for key, node in prompt.items() if node["class_type"] == kind]


def inputs_of(prompt, kind):
    return prompt[ids_of(prompt, kind)[0]]["inputs"]


def reported_runs(outputs, node_id):
    return json.loads(outputs[node_id]["json"][0])["runs"]


def with_miniatures(prompt, name):
    """A shipped workflow with only its loaders and sizes swapped."""
    source, latents = _MINIATURES.get(name, ("flux.safetensors", "Flux"))
    model = ("MiniatureUntrainedModel", {"kind": source})
    if source.endswith(".safetensors"):
        model = ("UNETLoader", {"unet_name": source, "weight_dtype": "default"})
    text, vae = ("MiniatureTextEncoder", {}), ("MiniatureVAE", {"kind": latents})
    loaders = {
        "UNETLoader": [model],
        "CheckpointLoaderSimple": [model, text, vae],
        "CLIPLoader": [text],
        "DualCLIPLoader": [text],
        "VAELoader": [vae],
        "CLIPVisionLoader": [("MiniatureImageEncoder", {})],
        "ARCacheFramePackLoader": [("ARCacheFramePackLoader", {"model_name": source, "weight_dtype": "default"})],
        "LoadVideo": [("MiniatureClip", {})],
    }
    sizes = {"width": 64, "height": 64, "length": 9, "resolution": 64, "seconds": 2.4}
    sizes |= {"from_seconds": 1.2, "resume": False} | ({"seconds": 1.2} if ids_of(prompt, "LoadVideo") else {})
    sizes |= {"width": 512, "height": 512} if "Turbo" in name else {}  # 8 steps on a smaller latent skip less
    swapped = {}
    for key, node in prompt.items():
        stand_ins = loaders.get(node["class_type"], ())
        if source == "MiniMax H3" and node["class_type"] == "VAELoader":
            stream = "Audio" if "audio" in node["inputs"]["vae_name"] else "Video"
            stand_ins = [(f"MiniatureH3{stream}Decoder", {})]
        for slot, (kind, inputs) in enumerate(stand_ins):
            swapped[f"{key}.{slot}"] = {"class_type": kind, "inputs": dict(inputs)}
    for key, node in prompt.items():
        if node["class_type"] not in loaders:
            inputs = {field: sizes.get(field, value) for field, value in node["inputs"].items()}
            for field, value in inputs.items():
                if isinstance(value, list) and "{}.{}".format(*value) in swapped:
                    inputs[field] = ["{}.{}".format(*value), 0]
            if node["class_type"] == "LoadImage":
                inputs = {"image": "start.png"}
            swapped[key] = node | {"inputs": inputs}
    return swapped


PRELUDE = """
const find = (type, graph = app.rootGraph) => graph.nodes.find((node) => node.type === type);
const add = (type, pos = [820, 0]) => app.rootGraph.add(LiteGraph.createNode(type, null, { pos }));
const wire = (from, to, name) => from.connect(0, to, to.findInputSlot(name));
const set = (node, name, value) => { node.widgets.find((widget) => widget.name === name).value = value };
const openTab = () => app.extensionManager.workflow.activeWorkflow;
const remember = () => openTab().changeTracker.captureCanvasState();
"""


class Editor:
    def __init__(self, page, server):
        self.page, self.server, self.errors = page, server, []
        page.on("pageerror", lambda error: self._note(f"{error} {error.stack}"))
        page.on("console", lambda line: line.type == "error" and self._note(f"{line.text} {line.location['url']}"))
        page.goto(server.url)
        self.ready()

    def _note(self, error):
        if "oricache" in error.lower():
            self.errors.append(error)

    def ready(self):
        self.page.wait_for_function("!!window.app?.extensionManager?.workflow.activeWorkflow", timeout=180_000)
        self.page.locator("#splash-loader").wait_for(state="hidden", timeout=180_000)

    def js(self, body, argument=None):
        """Runs `body` with `it` as the argument, and the functions of `PRELUDE`."""
        return self.page.evaluate(f"async (it) => {{ {PRELUDE} {body} }}", argument)

    def load(self, workflow):
        """In a new tab."""
        self.js("await app.loadGraphData(it)", workflow)

    def replace(self, workflow, **options):
        """As a new workflow in the open tab, which is quicker."""
        renamed = workflow | {"id": str(uuid.uuid4())}
        self.js("await app.loadGraphData(it[0], true, true, openTab(), it[1])", [renamed, options])

    def command(self, name):
        self.js("await app.extensionManager.command.execute(it)", name)

    def exported(self):
        """The workflow as it would be saved, and as it would be queued."""
        both = json.loads(self.js("return JSON.stringify(await app.graphToPrompt())"))
        prompt = {key: {name: node[name] for name in ("class_type", "inputs")} for key, node in both["output"].items()}
        return both["workflow"], prompt

    def setting(self, name, value):
        self.js("await app.extensionManager.setting.set(...it)", [name, value])

    def edit(self, body, argument=None):
        """As `js`, and the editor then notices the change, as it does after an artist's."""
        self.js(f"{body}; remember()", argument)

    def set_widgets(self, kind, **values):
        self.edit("for (const w of find(it[0]).widgets) if (w.name in it[1]) w.value = it[1][w.name]", [kind, values])

    def look_at(self, kind):
        self.js(
            "const [x, y] = find(it).pos; app.canvas.ds.scale = 1; app.canvas.ds.offset = [520 - x, 170 - y];"
            "app.canvas.setDirty(true, true)",
            kind,
        )

    def run(self):
        """Queues from the editor, and returns the outputs."""
        with self.page.expect_response(
            lambda response: response.url.endswith("/api/prompt") and response.request.method == "POST"
        ) as queued:
            self.js("await app.queuePrompt(0)")
        entry = self.server.wait(queued.value.json()["prompt_id"])
        assert entry["status"]["status_str"] == "success", entry["status"]
        return entry["outputs"]
