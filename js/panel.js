/** The panel on a node. It holds nothing of its own: each draw reads the node's widgets and the tab's record. */
import { app } from "../../scripts/app.js";
import { calibrationBar } from "./calibration.js";
import { element, remount } from "./element.js";
import { nodeAt } from "./graph.js";
import { ARCACHE_PRESETS, ORICACHE_PRESETS, presetBar } from "./presets.js";
import { Timeline } from "./timeline.js";

const WIDTH = 360;
const [BAR_HEIGHT, MARGINS] = [28, 20];

function drawOwnRuns(timeline, node, tab) {
  const runs = tab.runs.filter((run) => nodeAt(run.node) === node);
  timeline.draw(runs, runs.length ? "" : "Run the graph to see the time saved and the steps skipped.");
}

function drawReport(timeline, node, tab) {
  const reports = Object.entries(tab.reports)
    .filter(([path]) => nodeAt(path) === node)
    .map(([, report]) => report);
  const parts = reports.flatMap((report) => report.runs);
  const lead = reports.length
    ? reports
        .map((report) => report.overview)
        .join("\n")
        .trim()
    : "The report appears here once the graph has run.";
  const runs = parts.map((part) => tab.runs.find((run) => run.order === part.order));
  timeline.draw(
    runs,
    lead,
    parts.map((part) => part.details),
  );
}

export const PANELS = {
  OriCachePatchModel: {
    height: 130,
    drawRuns: drawOwnRuns,
    bars: (node) => [presetBar(node, ORICACHE_PRESETS), calibrationBar(node)],
  },
  ARCacheFramePackSampler: { height: 172, drawRuns: drawOwnRuns, bars: (node) => [presetBar(node, ARCACHE_PRESETS)] },
  OriCacheReport: { height: 220, drawRuns: drawReport, bars: () => [], hidesPictures: true },
};

const panels = new WeakMap(); // by node

export function addPanel(node) {
  const kind = PANELS[node.comfyClass];
  const [bars, timeline] = [kind.bars(node), new Timeline()];
  timeline.root.style.minHeight = `${kind.height}px`; // the Vue renderer sizes by content
  const root = element("div", "oricache", ...bars.map((bar) => bar.root), timeline.root);
  root.addEventListener("click", () => bars.forEach((bar) => bar.draw()));
  const widget = node.addDOMWidget("oricache_panel", "oricache", root, {
    getMinHeight: () => kind.height + BAR_HEIGHT * bars.length + MARGINS,
    hideOnZoom: false,
    hideInPanel: true,
    serialize: false, // keeps it out of the API prompt
  });
  widget.serialize = false; // and out of the saved workflow

  const computeSize = node.computeSize;
  node.computeSize = function (...args) {
    const size = computeSize.apply(this, args);
    size[0] = Math.max(size[0], WIDTH);
    return size;
  };
  node.setSize(node.computeSize());
  if (kind.hidesPictures) Object.assign(node, { hideOutputImages: true, onDrawBackground() {} }); // one for each renderer

  panels.set(node, {
    root,
    draw(tab) {
      for (const bar of bars) bar.draw();
      kind.drawRuns(timeline, node, tab);
    },
  });
}

export function drawPanels(tab) {
  for (const node of app.canvas.graph?.nodes ?? []) {
    const panel = panels.get(node);
    if (panel) remount(node, panel.root);
    panel?.draw(tab);
  }
}
