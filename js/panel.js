/** The panel on a node: a column of parts. It holds nothing of its own, and reads the widgets and the last results. */
import { app } from "../../scripts/app.js";
import { checkBar } from "./check.js";
import { assign, element, remount } from "./element.js";
import { foldingBar, isUnfolded } from "./folding.js";
import { nameOf } from "./graph.js";
import { guarded, keepDrawing } from "./parts.js";
import { CACHES, presetBar, USUAL_PRESETS } from "./presets.js";
import { isPatch, PATCH, PIPE } from "./samplers.js";
import { sheetView } from "./sheet.js";
import { lastRunAt, Timeline } from "./timeline.js";
import { OFF } from "./workflow.js";

const [WIDTH, SHEET_WIDTH, MARGINS] = [360, 720, 26];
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
  return { ...bar, draw, isShown: () => isUnfolded(node) };
}

function wiringWarnings(workflow, node) {
  if (workflow.isOff(node)) return [OFF];
  if (!isPatch(node)) return [];
  const names = workflow.uncachedSamplers().map(({ id }) => nameOf(id));
  const left = `Not sped up: ${names.join(", ")}. Try “Speed up this workflow”, in the canvas menu.`;
  const notes = workflow.outputsOf(node, workflow.results.notes);
  return [ROLES[workflow.roleOf(node)], ...new Set(notes), names.length && left];
}

function ownRuns(node, height) {
  return new Timeline(height).asPart((workflow) => {
    const [runs, warnings] = [workflow.runsOf(node), wiringWarnings(workflow, node)];
    const hint = "Run the graph to see the time saved and the steps skipped.";
    return { runs, lead: runs.length || warnings[0] ? "" : workflow.awaited(hint), warnings };
  });
}

function reportedRuns(node) {
  return new Timeline(220).asPart((workflow) => {
    const [reports, off] = [workflow.outputsOf(node, workflow.results.reports), workflow.isOff(node)];
    const overviews = reports.filter((one) => one.overview).map((one) => `${lastRunAt(one.time)}\n${one.overview}`);
    const hint = reports.length || off ? "" : workflow.awaited("The report appears here once the graph has run.");
    const runs = reports.flatMap((report) => report.runs);
    return { runs, lead: overviews.join("\n") || hint, warnings: [off && OFF], detailed: true };
  });
}

function buttons(node) {
  const bars = [checkBar(), foldingBar(node)];
  const root = element("div", "oricache-buttons oricache-joined", ...bars.map((bar) => bar.root));
  return { root, height: bars[0].height, draw: () => bars.forEach((bar) => bar.draw()) };
}

const CACHE_PARTS = [
  (node) => presetBar(USUAL_PRESETS, () => [node]),
  paperPresets,
  buttons,
  (node) => ownRuns(node, [PATCH, PIPE].includes(node.comfyClass) ? 110 : 172),
];

/** By node type, the functions that make its parts. */
const PARTS = {
  ...Object.fromEntries(Object.keys(CACHES).map((type) => [type, CACHE_PARTS])),
  OriCacheReport: [reportedRuns],
  OriCacheCompare: [foldingBar, sheetView],
  OriCacheCompareResults: [sheetView],
};
const panels = new WeakMap(); // by node

/** `make(node)` gives a part for the foot of the panel. */
export const extendPanel = (type, make) => (PARTS[type] = [...(PARTS[type] ?? []), make]);

function partsOnScreen() {
  return (app.canvas.graph?.nodes ?? []).filter((node) => panels.has(node)).flatMap((node) => {
    const { root, parts } = panels.get(node);
    remount(node, root);
    return parts;
  });
}

export function addPanel(node) {
  const makers = PARTS[node.comfyClass];
  if (!makers) return;
  const parts = makers.map((make) => guarded(() => make(node)));
  const root = element("div", "oricache", ...parts.map((part) => part.root));
  const widget = node.addDOMWidget("oricache_panel", "oricache", root, {
    getMinHeight: () => parts.reduce((sum, part) => sum + part.height(), MARGINS),
    hideOnZoom: false,
    hideInPanel: true,
    serialize: false, // keeps it out of the API prompt
  });
  widget.serialize = false; // and out of the saved workflow

  // A new node's size. One from a workflow then takes the size that it was saved at.
  const [width, height] = node.computeSize();
  const hasSheet = makers.includes(sheetView);
  node.setSize([Math.max(width, hasSheet ? SHEET_WIDTH : WIDTH), height + (hasSheet ? 260 : 30)]);
  // The panel of a Report or a comparison stands in for its picture.
  if (hasSheet || makers.includes(reportedRuns)) {
    Object.assign(node, { hideOutputImages: true, onDrawBackground() {} }); // one for each renderer
  }
  panels.set(node, { root, parts });
  keepDrawing(partsOnScreen);
}
