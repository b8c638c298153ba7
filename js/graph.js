/**
 * Reads and sets the open graph.
 *
 * A "place" is a node as a prompt knows it: `{ node, id, outer }`. Its id is such as "12:5" for node 5 in the subgraph
 * of node 12, and `outer` is then node 12's place. A node in a subgraph that is used twice has two places.
 */
import { app } from "../../scripts/app.js";

export const [ACTIVE, MUTED, BYPASSED] = [0, 2, 4];
const LONGEST_DETOUR = 500; // links through reroutes and bypassed nodes, which may form a loop

export const widgetOf = (node, name) => node.widgets?.find((widget) => widget.name === name);

export const isWired = (node, name) => node.inputs?.find((input) => input.name === name)?.link != null;

const placeOf = (node, outer) => ({ node, outer, id: outer ? `${outer.id}:${node.id}` : String(node.id) });

export function places(outer) {
  return (outer?.node.subgraph ?? app.rootGraph).nodes.flatMap((node) => {
    const place = placeOf(node, outer);
    return node.subgraph ? places(place) : [place];
  });
}

export const isActive = (place) =>
  ![MUTED, BYPASSED].includes(place.node.mode) && (!place.outer || isActive(place.outer));

export function nodeAt(id) {
  let node = { subgraph: app.rootGraph };
  for (const part of id.split(":")) node = node?.subgraph?.getNodeById(part);
  return node;
}

function titleOf({ node, outer }) {
  const title = node.title || node.type || "Node";
  return outer ? `${title} in ${titleOf(outer)}` : title;
}

/** By its title and its subgraph's. Nodes that share both are numbered. */
export function nameOf(id) {
  const all = places();
  const place = all.find((one) => one.id === id);
  if (!place) return "A deleted node";
  const title = titleOf(place);
  const namesakes = all.filter((one) => titleOf(one) === title).map((one) => one.id);
  namesakes.sort((a, b) => a.localeCompare(b, "en", { numeric: true })); // the graph's own order changes at a click
  return namesakes.length > 1 ? `${title} (${namesakes.indexOf(id) + 1})` : title;
}

/** The input that a bypassed node hands on to this output. */
function bypassSlot(node, slot, type) {
  const fits = (input) => [node.outputs[slot].type, type].every((one) => LiteGraph.isValidConnection(input.type, one));
  if (type === "*") return slot < node.inputs.length ? slot : 0;
  if (node.inputs[slot] && fits(node.inputs[slot])) return slot;
  const exact = node.inputs.findIndex((input) => input.type === type);
  return exact < 0 ? node.inputs.findIndex(fits) : exact;
}

function follow(link, outer, type, way) {
  if (!link || way.length++ > LONGEST_DETOUR) return undefined;
  const slot = link.origin_slot;
  if (link.originIsIoNode) {
    const input = outer.node.inputs[slot];
    if (input?.link != null) return inputOf(outer, slot, way);
    const widget = input && outer.node.getWidgetFromSlot(input);
    return widget && { widget };
  }
  const node = (outer?.node.subgraph ?? app.rootGraph).getNodeById(link.origin_id);
  return node ? outputOf(placeOf(node, outer), slot, type, way) : undefined;
}

function outputOf(place, slot, type, way) {
  const { node } = place;
  const mode = way.asIfOn ? ACTIVE : node.mode;
  if (mode === MUTED || !node.outputs[slot]) return undefined;
  if (mode === BYPASSED) return inputOf(place, bypassSlot(node, slot, type), way);
  if (node.subgraph) return follow(node.subgraph.outputNode.slots[slot].getLinks()[0], place, type, way);
  if (node.type === "PrimitiveNode") return node.widgets?.[0] && { widget: node.widgets[0] };
  if (!node.isVirtualNode) return { place, slot };
  const far = node.resolveVirtualOutput?.(slot); // a Get node, whose Set node is in another graph
  const farPlace = far && way.length++ < LONGEST_DETOUR && places().find((one) => one.node === far.node);
  return farPlace ? outputOf(farPlace, far.slot, type, way) : follow(node.getInputLink(slot), place.outer, type, way);
}

function inputOf({ node, outer }, slot, way) {
  const input = node.inputs[slot];
  return input?.link == null ? undefined : follow(node.graph.getLink(input.link), outer, input.type, way);
}

/**
 * What really feeds an input, past subgraphs' borders, reroutes and bypassed nodes: `{ place, slot }` or `{ widget }`.
 * With `asIfOn`, no node counts as bypassed or muted.
 */
export const sourceOf = (place, slot, { asIfOn = false } = {}) => inputOf(place, slot, { asIfOn, length: 0 });

/** `change` may be asynchronous. */
export function asOneUndoStep(change) {
  function end() {
    app.canvas.emitAfterChange();
    app.canvas.setDirty(true, true);
  }
  let result;
  app.canvas.emitBeforeChange();
  try {
    result = change();
    return result instanceof Promise ? result.finally(end) : result;
  } finally {
    if (!(result instanceof Promise)) end();
  }
}

/** Leaves out the values for which the node has no widget. */
export function setWidgets(node, values) {
  asOneUndoStep(() => {
    for (const widget of node.widgets.filter(({ name }) => Object.hasOwn(values, name))) {
      widget.value = values[widget.name];
      widget.callback?.(widget.value, app.canvas, node);
    }
  });
}
