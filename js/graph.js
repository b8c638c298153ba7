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

export const nameOf = (id) => `${nodeAt(id)?.title || "Node"} #${id}`;

/** The input that a bypassed node hands on to this output. */
function bypassSlot(node, slot, type) {
  const fits = (input) => [node.outputs[slot].type, type].every((one) => LiteGraph.isValidConnection(input.type, one));
  if (type === "*") return slot < node.inputs.length ? slot : 0;
  if (node.inputs[slot] && fits(node.inputs[slot])) return slot;
  const exact = node.inputs.findIndex((input) => input.type === type);
  return exact < 0 ? node.inputs.findIndex(fits) : exact;
}

function follow(link, outer, type, left) {
  if (!link || !left) return undefined;
  const slot = link.origin_slot;
  if (link.originIsIoNode) {
    const input = outer.node.inputs[slot];
    if (input?.link != null) return sourceOf(outer, slot, input.type, left - 1);
    const widget = input && outer.node.getWidgetFromSlot(input);
    return widget && { widget };
  }
  const node = (outer?.node.subgraph ?? app.rootGraph).getNodeById(link.origin_id);
  return node ? outputOf(placeOf(node, outer), slot, type, left - 1) : undefined;
}

function outputOf(place, slot, type, left) {
  const { node } = place;
  if (node.mode === MUTED || !node.outputs[slot]) return undefined;
  if (node.mode === BYPASSED) return sourceOf(place, bypassSlot(node, slot, type), undefined, left);
  if (node.subgraph) return follow(node.subgraph.outputNode.slots[slot].getLinks()[0], place, type, left);
  if (node.type === "PrimitiveNode") return node.widgets?.[0] && { widget: node.widgets[0] };
  if (!node.isVirtualNode) return { place, slot };
  const far = node.resolveVirtualOutput?.(slot); // a Get node, whose Set node is in another graph
  const farPlace = far && places().find((one) => one.node === far.node);
  return farPlace
    ? outputOf(farPlace, far.slot, type, left - 1)
    : follow(node.getInputLink(slot), place.outer, type, left);
}

/** What really feeds an input, past subgraphs' borders, reroutes and bypassed nodes: `{ place, slot }` or `{ widget }`. */
export function sourceOf(place, slot, type = place.node.inputs[slot]?.type, left = LONGEST_DETOUR) {
  const id = place.node.inputs[slot]?.link;
  return id == null ? undefined : follow(place.node.graph.getLink(id), place.outer, type, left);
}

const movesByItself = (widget) =>
  widget?.linkedWidgets?.some(({ value }) => /^(randomize|increment|decrement)/.test(value));

/** A copy, as some packs change their widgets' objects in place. An array is wrapped, or it would pass for a link. */
function snapshot(value) {
  if (typeof value !== "object") return value;
  try {
    return JSON.parse(JSON.stringify(Array.isArray(value) ? { __value__: value } : value));
  } catch {
    return undefined; // it refers to itself
  }
}

function read(place) {
  const [inputs, moving] = [{}, []];
  const take = (name, { value }) => (inputs[name] = snapshot(value));
  for (const widget of place.node.widgets ?? []) {
    if (widget.name && widget.options?.serialize !== false) take(widget.name, widget);
  }
  for (const [slot, { name }] of place.node.inputs.entries()) {
    const source = sourceOf(place, slot);
    if (source?.place) inputs[name] = [source.place.id, source.slot];
    else if (source) take(name, source.widget);
    if (movesByItself(source?.widget?.linkedWidgets ? source.widget : widgetOf(place.node, name))) moving.push(name);
  }
  return { type: place.node.comfyClass, inputs, moving };
}

/**
 * The prompt that queueing now would send, by node id, with the inputs that move at each run listed in `moving`.
 * The editor's own `graphToPrompt` will not do for a mere look: it uploads paintings and takes webcam pictures.
 */
export function readPrompt(all = places()) {
  const queued = all.filter((place) => isActive(place) && !place.node.isVirtualNode);
  return Object.fromEntries(queued.map((place) => [place.id, read(place)]));
}

export function asOneUndoStep(change) {
  app.canvas.emitBeforeChange();
  try {
    return change();
  } finally {
    app.canvas.emitAfterChange();
    app.canvas.setDirty(true, true);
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
