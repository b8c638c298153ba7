/** FramePack's part of the editor: the length, the player and "stop and keep" on the sampler, and two nodes' captions. */
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { addStylesheet, element, remount } from "./element.js";
import { LATENTS_PER_SECOND, Player } from "./framepack_player.js";
import { isWired, nodeAt, widgetOf } from "./graph.js";
import { activeTab } from "./tabs.js";

const ROUTE = "/oricache/framepack";
const videos = new Map(); // each sampler's latest, by tab and execution id
const panels = new WeakMap(); // by node

function take(video) {
  const key = `${video.tab} ${video.node}`;
  const known = videos.get(key)?.run === video.run ? videos.get(key).clips : [];
  const fresh = video.clips.filter((clip) => !known.some(({ place }) => place === clip.place));
  videos.set(key, { ...video, clips: [...known, ...fresh].sort((a, b) => a.place - b.place) });
}

async function fetchVideos() {
  const answer = await api.fetchApi(ROUTE);
  if (answer.ok) (await answer.json()).forEach(take);
}

/** A node in a subgraph may have run once for each instance, under ids such as "12:5". */
function videoOf(node) {
  const mark = activeTab()?.mark;
  const own = [...videos.values()].filter((video) => video.tab === mark && nodeAt(video.node) === node);
  return own.find(({ status }) => status === "running" || status === "stopping") ?? own.at(-1);
}

function addPanel(node, root, height, draw) {
  root.style.minHeight = `${height}px`; // the Vue renderer sizes by content
  const options = { getMinHeight: () => height + 20, getMaxHeight: () => height + 20, hideOnZoom: false, hideInPanel: true };
  node.addDOMWidget("framepack_panel", "framepack", root, { ...options, serialize: false }).serialize = false;
  node.expandToFitContent();
  panels.set(node, { root, draw });
}

function addCaption(node) {
  const root = element("div", "framepack-panel");
  const onExecuted = node.onExecuted;
  node.onExecuted = function (output) {
    root.textContent = `Last run: ${output.text?.[0] ?? ""}`;
    return onExecuted?.call(this, output);
  };
  addPanel(node, root, 16, () => {});
}

function addPlayer(node) {
  const player = new Player((video) => api.fetchApi(`${ROUTE}/${video.run}/stop`, { method: "POST" }));
  addPanel(node, player.root, 120, () => {
    player.draw(videoOf(node), isWired(node, "seconds") ? null : widgetOf(node, "seconds")?.value);
  });
}

const PANELS = {
  ARCacheFramePackSampler: addPlayer,
  ARCacheFramePackSectionPrompt: addCaption,
  ARCacheFramePackEncodeVideo: addCaption,
};

function draw() {
  for (const node of app.canvas?.graph?.nodes ?? []) {
    const panel = panels.get(node);
    if (panel) remount(node, panel.root);
    panel?.draw();
  }
}

app.registerExtension({
  name: "oricache.framepack",
  init() {
    addStylesheet("framepack.css");
  },
  setup() {
    api.addEventListener("oricache.framepack", ({ detail }) => take(detail));
    api.addEventListener("reconnected", () => {
      videos.clear(); // the server may be another by now
      fetchVideos();
    });
    fetchVideos();
    setInterval(draw, 1000 / LATENTS_PER_SECOND);
  },
  // This runs after every extension's nodeCreated, so the player is below the timeline whichever file loads first.
  beforeRegisterNodeDef({ prototype }, { name }) {
    if (!Object.hasOwn(PANELS, name)) return;
    const onNodeCreated = prototype.onNodeCreated;
    prototype.onNodeCreated = function (...args) {
      onNodeCreated?.apply(this, args);
      PANELS[name](this);
    };
  },
});
