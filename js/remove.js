/** Takes the patch nodes out again. Gives a summary and warnings. */
import { standsInForBroadcast } from "./broadcasts.js";
import { asOneUndoStep, nameOf, places } from "./graph.js";
import { isPatch } from "./samplers.js";
import { counted } from "./speed_up.js";
import { branch, linkInto, targetOf } from "./wiring.js";

/** Joins the node's source to all that the node fed. */
function removePatch(patch) {
  const { graph } = patch;
  const source = standsInForBroadcast(patch) ? null : linkInto(patch, 0);
  const fed = source ? (patch.outputs[0].links ?? []).map((id) => graph.getLink(id)) : [];
  // A subgraph cannot hand an input straight to an output.
  if (source?.originIsIoNode && fed.some((link) => link.targetIsIoNode)) return;
  for (const link of fed) branch(graph, source, targetOf(graph, link));
  graph.remove(patch);
}

export function remove() {
  const ours = () => places().filter(({ node }) => /^(OriCache|ARCache)/.test(node.type));
  const nodes = [...new Set(ours().map(({ node }) => node))];
  const isLoneReport = (node) => node.type === "OriCacheReport" && node.outputs.every(({ links }) => !links?.length);
  asOneUndoStep(() => {
    for (const node of nodes) {
      if (isPatch(node)) removePatch(node);
      else if (isLoneReport(node)) node.graph.remove(node);
    }
  });
  const left = ours();
  const removed = nodes.length - new Set(left.map(({ node }) => node)).size;
  const warnings = left.length ? [`These still need the pack: ${left.map(({ id }) => nameOf(id)).join(", ")}.`] : [];
  return [removed ? `Removed ${counted(removed, "OriCache node")}` : "There was nothing to remove", warnings];
}
