/** Reads and sets the open graph. */
import { app } from "../../scripts/app.js";

export const widgetOf = (node, name) => node.widgets?.find((widget) => widget.name === name);

const inputOf = (node, name) => node.inputs?.find((input) => input.name === name);

export const isWired = (node, name) => inputOf(node, name)?.link != null;

/** The nodes along an execution id such as "12:5", which is node 5 in the subgraph of node 12. */
function nodesAlong(path) {
  let graph = app.rootGraph;
  return path.split(":").map((id) => {
    const node = graph?.getNodeById(id);
    graph = node?.subgraph;
    return node;
  });
}

export const nodeAt = (path) => nodesAlong(path).at(-1);

/** What a prompt would now hold for an input: null for a link, and undefined if that cannot be told. */
function presentValue(nodes, name) {
  const node = nodes.at(-1);
  const link = node?.graph.getLink(inputOf(node, name)?.link);
  if (!link) {
    const widget = node && widgetOf(node, name);
    return widget?.linkedWidgets ? undefined : widget?.value; // a seed moves on by itself
  }
  if (link.originIsIoNode) return presentValue(nodes.slice(0, -1), node.graph.inputs[link.origin_slot]?.name);
  const origin = node.graph.getNodeById(link.origin_id);
  if (origin?.type === "PrimitiveNode") return name.endsWith("seed") ? undefined : origin.widgets?.[0]?.value;
  return origin?.isVirtualNode || origin?.mode ? undefined : null;
}

/** Whether the cache's node or the sampler is now set otherwise than for this run. */
export function isOutdated(run) {
  return Object.entries(run.inputs).some(([path, inputs]) => {
    const nodes = nodesAlong(path);
    if (nodes.some((node) => !node || node.mode)) return true; // removed, muted or bypassed
    return Object.entries(inputs).some(([name, ran]) => {
      const now = presentValue(nodes, name);
      return now !== undefined && typeof (ran ?? 0) !== "object" && now !== ran;
    });
  });
}

/** As one undo step. */
export function setWidgets(node, values) {
  app.canvas.emitBeforeChange();
  for (const [name, value] of Object.entries(values)) {
    const widget = widgetOf(node, name);
    widget.value = value;
    widget.callback?.(value, app.canvas, node);
  }
  app.canvas.emitAfterChange();
  node.setDirtyCanvas(true);
}
