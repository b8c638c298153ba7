/** Puts a Patch Model before every sampler and guider, and takes them out again. Each gives a summary and warnings. */
import { ACTIVE, asOneUndoStep, BYPASSED, isActive, nameOf, places, setWidgets } from "./graph.js";
import { placeBefore } from "./placement.js";
import { isCache } from "./presets.js";
import { gives, isCovered, isGuider, isOurs, isSampler, modelSlots, PATCH, patchesAbove, takes } from "./samplers.js";
import { branch, linkInto, originOf, targetOf, wire } from "./wiring.js";

const VUE_EXTRA = 50; // the Vue renderer needs more height, and growing later would be a second undo step
const STOCK_CACHE = /^(EasyCache|LazyCache)$/;
const OTHER_CACHE = /(tea|mag|fb|first.?block|deep|sea|step|db|easy|lazy).?cache|cache.?dit|spectrum|taylor.?seer/i;

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const isInstalled = (node) => node.type in LiteGraph.registered_node_types;

/** After a switch, the new node overrides one before it, so it takes that one's settings. */
function insertPatch(node, slot, earlier) {
  const patch = node.graph.add(LiteGraph.createNode(PATCH));
  patch.setSize([patch.size[0], patch.size[1] + VUE_EXTRA]);
  placeBefore(patch, node);
  branch(node.graph, linkInto(node, slot), [patch, 0]);
  wire(node.graph, [patch, 0], [node, slot]);
  node.graph.updateExecutionOrder(); // now, or it would be a second undo step
  if (!earlier) return;
  const settings = earlier.widgets.filter((widget) => widget.serialize !== false);
  setWidgets(patch, Object.fromEntries(settings.map(({ name, value }) => [name, value])));
}

/** Whether it changed anything. */
function patchInput(place, slot) {
  const link = linkInto(place.node, slot);
  if (!link || isCovered(place, [slot])) return false;
  const [origin] = originOf(place.node.graph, link);
  if (origin?.type !== PATCH) insertPatch(place.node, slot, [...patchesAbove(place, [slot]).acting][0]);
  else if (origin.mode === BYPASSED && isActive(place)) origin.mode = ACTIVE;
  else return false;
  return true;
}

/** Why a sampler or guider has no cache even now, if that is so. */
function obstacle(place) {
  const { node } = place;
  if (!isActive(place) || isCovered(place)) return undefined;
  if (!isInstalled(node)) return "its node pack is not installed";
  if (modelSlots(node).length) return "no model is wired to it";
  if (takes(node, /^GUIDER$/)) return "its guider has no cache";
  if (takes(node, /PIPE/)) return "its model comes in a pipe. Put a Patch Model before the node that makes the pipe";
  return "it runs a model of its own pack's kind, not ComfyUI's";
}

function rivals(all) {
  const found = all.filter((place) => isActive(place) && !isOurs(place.node) && OTHER_CACHE.test(place.node.type));
  return found
    .filter(({ node }) => gives(node, /MODEL|CACHE/))
    .map(({ node, id }) =>
      STOCK_CACHE.test(node.type)
        ? `Another cache, ${nameOf(id)}, is switched off while OriCache acts.`
        : `Another cache, ${nameOf(id)}, will act in place of OriCache. Remove it to use OriCache.`,
    );
}

export function speedUp() {
  const all = places();
  const targets = all.filter(({ node }) => isSampler(node) || isGuider(node));
  const patched = asOneUndoStep(() =>
    targets
      .filter(({ node }) => isInstalled(node))
      .filter((place) => modelSlots(place.node).filter((slot) => patchInput(place, slot)).length),
  );
  const left = targets.filter(obstacle).map((place) => `${nameOf(place.id)} was not sped up: ${obstacle(place)}.`);
  const warnings = [...left, ...rivals(all)];
  if (patched.length) return [`Sped up ${counted(patched.length, "sampler")} with OriCache Patch Model`, warnings];
  if (left.length) return ["Nothing was changed", warnings];
  if (targets.length || all.some(({ node }) => isCache(node))) return ["This workflow is already sped up", warnings];
  return ["Nothing was changed", ["This workflow has no sampler that runs a model on this computer."]];
}

/** Joins the node's source to all that the node fed. */
function removePatch(patch) {
  const { graph } = patch;
  const source = linkInto(patch, 0);
  const fed = source ? (patch.outputs[0].links ?? []).map((id) => graph.getLink(id)) : [];
  // A subgraph cannot hand an input straight to an output.
  if (source?.originIsIoNode && fed.some((link) => link.targetIsIoNode)) return;
  for (const link of fed) branch(graph, source, targetOf(graph, link));
  graph.remove(patch);
}

export function remove() {
  const ours = () => places().filter(({ node }) => isOurs(node));
  const nodes = [...new Set(ours().map(({ node }) => node))];
  const isLoneReport = (node) => node.type === "OriCacheReport" && node.outputs.every(({ links }) => !links?.length);
  asOneUndoStep(() => {
    for (const node of nodes) {
      if (node.type === PATCH) removePatch(node);
      else if (isLoneReport(node)) node.graph.remove(node);
    }
  });
  const left = ours();
  const removed = nodes.length - new Set(left.map(({ node }) => node)).size;
  const warnings = left.length ? [`These still need the pack: ${left.map(({ id }) => nameOf(id)).join(", ")}.`] : [];
  return [removed ? `Removed ${counted(removed, "OriCache node")}` : "There was nothing to remove", warnings];
}
