import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { element } from "./element.js";
import { PRESETS, presetBar } from "./presets.js";
import { Runs } from "./runs.js";
import { timeline } from "./timeline.js";

const HEIGHTS = { OriCachePatchModel: 150, ARCacheFramePackSampler: 220 };
const PRESETS_HEIGHT = 54;
const runs = new Runs();
const panels = new WeakMap(); // by node

/** The node behind an execution id such as "12:5", which is node 5 in the subgraph of node 12. */
function nodeAt(path) {
  let node;
  for (const id of path.split(":")) node = (node ? node.subgraph : app.rootGraph)?.getNodeById(id) ?? {};
  return node;
}

function showRuns() {
  const graph = app.rootGraph;
  const placed = runs.of(graph.id).map((run) => ({ ...run, owner: nodeAt(run.node), title: nodeAt(run.sampler).title }));
  for (const node of [graph, ...graph.subgraphs.values()].flatMap((each) => each.nodes)) {
    const own = placed.filter((run) => run.owner === node);
    panels.get(node)?.show(own);
  }
}

function addPanel(node) {
  const presets = presetBar(node, PRESETS[node.comfyClass]);
  const body = element("div", "oricache-runs", ...timeline([]));
  body.style.minHeight = `${HEIGHTS[node.comfyClass] - PRESETS_HEIGHT}px`; // the Vue renderer sizes by content
  const widget = node.addDOMWidget("oricache_panel", "oricache", element("div", "oricache", presets.bar, body), {
    getMinHeight: () => HEIGHTS[node.comfyClass],
    hideOnZoom: false,
    serialize: false, // keeps it out of the API prompt
  });
  widget.serialize = false; // and out of the saved workflow
  panels.set(node, {
    show(own) {
      presets.mark();
      body.replaceChildren(...timeline(own));
      const next = own.some((run) => run.status === "running") && body.querySelector(".waiting");
      if (next) body.scrollTop = next.closest(".oricache-row").offsetTop - body.clientHeight / 2;
    },
  });
}

/** A sampler served from ComfyUI's cache sends nothing, so its earlier run is fetched. */
async function showCachedRuns({ detail }) {
  const latest = await (await api.fetchApi("/oricache/runs")).json();
  if (latest.prompt !== detail.prompt_id) return;
  runs.take({ ...latest, runs: latest.runs.filter((run) => detail.nodes.includes(run.sampler)) });
  showRuns();
}

app.registerExtension({
  name: "oricache",
  init() {
    const href = new URL("style.css", import.meta.url);
    document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href }));
    api.addEventListener("execution_cached", showCachedRuns);
    api.addEventListener("oricache.run", ({ detail }) => {
      runs.take(detail);
      showRuns();
    });
  },
  nodeCreated(node) {
    if (node.comfyClass in PRESETS) addPanel(node);
  },
  afterConfigureGraph: showRuns,
});
