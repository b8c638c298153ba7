import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { fillProfiles } from "./calibration.js";
import { addStylesheet } from "./element.js";
import { addPanel, drawPanels, PANELS } from "./panel.js";
import { activeTab, MARK, saveTabs, tabMarked } from "./tabs.js";

// No event covers every way in which a widget's value or wire can change, so the panels also look for themselves.
const REDRAW_MS = 200;
const FETCH_AFTER = [
  "execution_cached",
  "execution_success",
  "execution_error",
  "execution_interrupted",
  "reconnected",
];
const SHEET_NODES = ["OriCacheCompare", "OriCacheCompareResults"];
const SHEET_SIZE = [560, 300];

function draw() {
  const tab = activeTab();
  if (!tab) return;
  fillProfiles(tab);
  drawPanels(tab);
}

async function fetchAndDraw() {
  const tab = activeTab();
  if (tab?.queued) await tab.fetch();
  draw();
}

function markQueuedPrompts() {
  const queuePrompt = api.queuePrompt;
  api.queuePrompt = function (number, data, ...rest) {
    const tab =
      data?.workflow && Object.values(data.output ?? {}).some((node) => node.class_type in PANELS) && activeTab();
    if (tab) {
      tab.queued = true;
      data = { ...data, workflow: { ...data.workflow, extra: { ...data.workflow.extra, [MARK]: tab.mark } } };
    }
    return queuePrompt.call(this, number, data, ...rest);
  };
}

app.registerExtension({
  name: "oricache",
  init() {
    addStylesheet("style.css");
  },
  setup() {
    markQueuedPrompts();
    for (const name of FETCH_AFTER) api.addEventListener(name, fetchAndDraw);
    api.addEventListener("executed", ({ detail }) => detail.output?.json && fetchAndDraw());
    api.addEventListener("oricache.run", ({ detail }) => tabMarked(detail.tab)?.take(detail).then(draw));
    window.addEventListener("pagehide", saveTabs);
    let shown;
    setInterval(() => {
      const before = shown;
      shown = activeTab();
      (shown === before ? draw : fetchAndDraw)();
    }, REDRAW_MS);
  },
  nodeCreated(node) {
    if (node.comfyClass in PANELS) addPanel(node);
    if (SHEET_NODES.includes(node.comfyClass)) node.setSize([SHEET_SIZE[0], node.size[1] + SHEET_SIZE[1]]);
  },
  beforeConfigureGraph(workflow) {
    delete workflow.extra?.[MARK]; // a saved picture carries it
  },
});
