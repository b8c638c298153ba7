/** Makes links as a drag does, which serves nodes and a subgraph's own inputs and outputs alike. */
import { app } from "../../scripts/app.js";

/** Each end is `[node, slot]`. The link passes through `reroute` and the reroute points before it. */
export function wire(graph, [from, output], [to, input], reroute) {
  const LinkConnector = app.canvas.linkConnector.constructor;
  const drag = new LinkConnector(() => {});
  if (from === graph.inputNode) drag.dragNewFromSubgraphInput(graph, from, from.slots[output], reroute);
  else drag.dragNewFromOutput(graph, from, from.outputs[output], reroute);
  const [link] = drag.renderLinks;
  if (to === graph.outputNode) link.connectToSubgraphOutput(to.slots[input], drag.events);
  else link.connectToInput(to, to.inputs[input], drag.events);
}

export const linkInto = (node, slot) => node.graph.getLink(node.inputs[slot].link);

export const originOf = (graph, link) => [
  link.originIsIoNode ? graph.inputNode : graph.getNodeById(link.origin_id),
  link.origin_slot,
];

export const targetOf = (graph, link) => [
  link.targetIsIoNode ? graph.outputNode : graph.getNodeById(link.target_id),
  link.target_slot,
];

/** Wires the source of `link` to another end too, along the same way. */
export function branch(graph, link, end) {
  wire(graph, originOf(graph, link), end, graph.getReroute(link.parentId));
}
