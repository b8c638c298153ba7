/**
 * The panel on a node: a column of parts, each `{ root, height, draw(workflow) }`.
 * It holds nothing of its own. Each draw reads the node's widgets and the workflow's runs.
 */
import { app } from "../../scripts/app.js";
import { checkBar } from "./check.js";
import { assign, element, remount } from "./element.js";
import { foldingBar, isUnfolded } from "./folding.js";
import { nameOf, nodeAt } from "./graph.js";
import { CACHES, presetBar, USUAL_PRESETS } from "./presets.js";
import { server } from "./prompts.js";
import { PATCH } from "./samplers.js";
import { sheetView } from "./sheet.js";
import { activeTab } from "./tabs.js";
import { Timeline } from "./timeline.js";

const [WIDTH, MARGINS] = [360, 26];
const NO_RUN = "Run the graph to see the time saved and the steps skipped.";
const ROLES = {
  idle: "No sampler takes its model from this node, so it does nothing. Wire it to one.",
  overridden: "A later Patch Model overrides this one, so its settings do nothing.",
};

function paperPresets(node) {
  const names = Object.keys(CACHES[node.comfyClass].presets).filter((name) => name.startsWith("paper"));
  const bar = presetBar(names, () => [node]);
  bar.root.hidden = true;
  function draw() {
    assign(bar.root, { hidden: !isUnfolded(node) });
    bar.draw();
  }
  return { ...bar, draw };
}

function uncachedWarning(workflow) {
  const names = workflow.uncachedSamplers().map(({ id }) => nameOf(id));
  if (!names.length) return "";
  return `${names.join(", ")} ${names.length > 1 ? "run" : "runs"} uncached. Try “Speed up this workflow”, in the canvas menu.`;
}

function ownRuns(node, height) {
  const timeline = new Timeline(height);
  return timeline.asPart((workflow) => {
    const runs = workflow.runsOf(node);
    const inUse = node.type !== PATCH || node.mode || runs.some((run) => !run.outdated);
    const role = inUse ? "" : ROLES[workflow.roleOf(node)];
    const warnings = [role, node.type === PATCH && uncachedWarning(workflow)];
    return { runs, lead: runs.length || role ? "" : NO_RUN, warning: warnings.filter(Boolean).join("\n") };
  });
}

function reportedRuns(node) {
  return new Timeline(220).asPart((workflow) => {
    const reports = workflow.reportsOf(node);
    const overviews = reports.map((report) => report.overview).join("\n");
    const lead = reports.length ? overviews.trim() : "The report appears here once the graph has run.";
    return { runs: reports.flatMap((report) => report.runs), lead, detailed: true };
  });
}

function oneRow(...bars) {
  const root = element("div", "oricache-buttons oricache-joined", ...bars.map((bar) => bar.root));
  return { root, height: bars[0].height, draw: (workflow) => bars.forEach((bar) => bar.draw(workflow)) };
}

function cacheParts(node) {
  const presets = presetBar(USUAL_PRESETS, () => [node]);
  return [
    presets,
    paperPresets(node),
    oneRow(checkBar(), foldingBar(node)),
    ownRuns(node, node.comfyClass === PATCH ? 130 : 172),
  ];
}

const PARTS = {
  ...Object.fromEntries(Object.keys(CACHES).map((type) => [type, cacheParts])),
  OriCacheReport: (node) => [reportedRuns(node)],
  OriCacheCompare: (node) => [foldingBar(node), sheetView(node)],
  OriCacheCompareResults: (node) => [sheetView(node)],
};
const additions = new Map(); // by node type
const panels = new WeakMap(); // by node

/** `make(node)` gives a part for the foot of the panel, whose `draw` takes the node's running or latest run. */
export const extendPanel = (type, make) => additions.set(type, make);

function addedParts(node) {
  const part = additions.get(node.comfyClass)?.(node);
  if (!part) return [];
  part.root.style.minHeight = `${part.height}px`;
  function draw(workflow) {
    const runs = workflow.runsOf(node);
    part.draw(runs.find(({ status }) => status === "running") ?? runs.at(-1));
  }
  return [{ root: part.root, height: part.height, draw }];
}

/** A new node may get the id of one that has gone. */
function disownOldRuns(node) {
  const tab = activeTab();
  for (const prompt of server.prompts.filter(({ id }) => tab?.prompts.has(id))) {
    for (const run of prompt.outcome?.runs ?? []) if (nodeAt(run.node) === node) tab.orphans.add(run.id);
  }
}

export function addPanel(node) {
  const parts = [...(PARTS[node.comfyClass]?.(node) ?? []), ...addedParts(node)];
  if (!parts.length) return;
  const root = element("div", "oricache", ...parts.map((part) => part.root));
  const height = () => parts.reduce((sum, part) => sum + (part.root.hidden ? 0 : part.height), MARGINS);
  const widget = node.addDOMWidget("oricache_panel", "oricache", root, {
    getMinHeight: height,
    hideOnZoom: false,
    hideInPanel: true,
    serialize: false, // keeps it out of the API prompt
  });
  widget.serialize = false; // and out of the saved workflow

  const { computeSize, onAdded } = node;
  node.computeSize = function (...args) {
    const size = computeSize.apply(this, args);
    size[0] = Math.max(size[0], ...parts.map((part) => part.width ?? WIDTH));
    return size;
  };
  node.onAdded = function (...args) {
    onAdded?.apply(this, args);
    disownOldRuns(node);
  };
  node.setSize(node.computeSize());
  // The panel of a Report or a comparison stands in for its picture.
  if (PARTS[node.comfyClass] && !CACHES[node.comfyClass]) {
    Object.assign(node, { hideOutputImages: true, onDrawBackground() {} }); // one for each renderer
  }

  panels.set(node, (workflow) => {
    remount(node, root);
    for (const part of parts) part.draw(workflow);
  });
}

/** The function that draws each panel in the graph on screen. */
export const visiblePanels = () => (app.canvas.graph?.nodes ?? []).map((node) => panels.get(node)).filter(Boolean);
