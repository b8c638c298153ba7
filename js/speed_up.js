/** Puts a patch node wherever the server finds a sampler without one. Gives a summary and warnings. */
import { addBroadcastWires, promptAsRun, wireToBroadcast } from "./broadcasts.js";
import { ACTIVE, asOneUndoStep, BYPASSED, isActive, nameOf, nodeAt, places, setWidgets } from "./graph.js";
import { placeBefore } from "./placement.js";
import { isCache, isSwitchedOff, switchOn } from "./presets.js";
import { isPatch, outline, survey } from "./samplers.js";
import { branch, linkInto, originOf, wire } from "./wiring.js";

const VUE_EXTRA = 50; // the Vue renderer needs more height, and growing later would be a second undo step
const UNCHANGED = "Nothing was changed";

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** After a switch, the new node overrides one before it, so it takes that one's settings. */
function insertPatch(node, slot, { patch: type, earlier }) {
  const link = linkInto(node, slot);
  const patch = node.graph.add(LiteGraph.createNode(type));
  patch.setSize([patch.size[0], patch.size[1] + VUE_EXTRA]);
  placeBefore(patch, node);
  if (link) branch(node.graph, link, [patch, 0]);
  wire(node.graph, [patch, 0], [node, slot]);
  const settings = (earlier && nodeAt(earlier).widgets.filter((widget) => widget.serialize !== false)) || [];
  if (settings.length) setWidgets(patch, Object.fromEntries(settings.map(({ name, value }) => [name, value])));
  return patch;
}

/** The patch node directly before this input. Several samplers may share an input, as may a subgraph's copies. */
function patchAt(inlet, isOn) {
  const node = nodeAt(inlet.node);
  const slot = node.findInputSlot(inlet.input);
  const link = linkInto(node, slot);
  const [origin] = link ? originOf(node.graph, link) : [];
  if (!isPatch(origin)) return insertPatch(node, slot, inlet);
  if (origin.mode === BYPASSED && isOn) origin.mode = ACTIVE;
  return origin;
}

/** A new node is left for the broadcast to feed, as its sampler was. Returns the inlets that nothing can feed. */
async function feedFromBroadcasts(patches) {
  const unwired = [...patches].filter(([, patch]) => patch.inputs[0].link == null);
  const asRun = unwired.length ? await promptAsRun() : {};
  const unfed = unwired.filter(([inlet, patch]) => {
    const [id] = asRun[inlet.node]?.inputs[inlet.input] ?? [];
    const isFed = String(asRun[id]?.inputs[patch.inputs[0].name]) === String([inlet.source, inlet.slot]);
    return !isFed && patch.inputs[0].link == null && !wireToBroadcast(patch, inlet);
  });
  for (const [, patch] of unfed) patch.graph?.remove(patch);
  return unfed.map(([inlet]) => inlet);
}

/** Returns the samplers that it changed, with our own, which have a cache inside. */
async function patchAll(samplers, on) {
  const inlets = samplers.flatMap((sampler) => sampler.bare);
  const patches = new Map(inlets.map((inlet) => [inlet, patchAt(inlet, on.has(inlet.node))]));
  const graphs = new Set([...patches.values()].map((patch) => patch.graph));
  const unfed = await feedFromBroadcasts(patches);
  for (const graph of graphs) graph.updateExecutionOrder(); // now, or it would be a second undo step
  for (const sampler of samplers.filter(({ bare }) => bare.some((inlet) => unfed.includes(inlet)))) {
    sampler.obstacle = "its model is broadcast from another graph. Put a Patch Model before the node that sends it";
  }

  const own = [...on].filter((id) => isCache(nodeAt(id)) && !isPatch(nodeAt(id)));
  const cachesOf = ({ acting, bare }) => [...acting.map(nodeAt), ...bare.map((inlet) => patches.get(inlet))];
  const all = [...samplers.filter(({ obstacle }) => !obstacle), ...own.map((id) => ({ id, acting: [id], bare: [] }))];
  const changed = all.filter((one) => one.bare.length || cachesOf(one).some(isSwitchedOff));
  for (const cache of changed.flatMap(cachesOf).filter(isSwitchedOff)) switchOn(cache);
  return changed;
}

function warningsOf({ samplers, other_caches: others }, on) {
  const left = samplers.filter(({ id, obstacle }) => on.has(id) && obstacle);
  const short = samplers.filter(({ id, obstacle, too_few_steps: steps }) => on.has(id) && !obstacle && steps);
  const fate = (one) =>
    one.gives_way ? "is switched off while OriCache acts" : "will act in place of OriCache. Remove it to use OriCache";
  return [
    ...left.map(({ id, obstacle }) => `${nameOf(id)} was not sped up: ${obstacle}.`),
    ...short.map(({ id, too_few_steps: steps }) => `${nameOf(id)} runs ${counted(steps, "step")}: too few to skip.`),
    ...others.filter(({ id }) => on.has(id)).map((one) => `Another cache, ${nameOf(one.id)}, ${fate(one)}.`),
  ];
}

function summaryOf(samplers, changed, on) {
  const gaining = changed.filter((one) => !one.too_few_steps);
  const [now, later] = [true, false].map((state) => gaining.filter(({ id }) => on.has(id) === state).length);
  const reached = samplers.filter(({ id, obstacle }) => on.has(id) && !obstacle);
  if (now) return `Sped up ${counted(now, "sampler")}${later ? `, and ${later} more for when they are on` : ""}`;
  if (reached.length && reached.every((one) => one.too_few_steps)) return "This workflow has too few steps to skip";
  if (later) return `Sped up ${counted(later, "bypassed or muted sampler")}`;
  const isMissed = samplers.some(({ id, obstacle }) => on.has(id) && obstacle);
  return isMissed && !changed.length ? UNCHANGED : "This workflow is already sped up";
}

async function surveyAsRun(all) {
  const prompt = outline(all, true);
  const drawn = await survey(prompt);
  const found = drawn.may_lack_wires && addBroadcastWires(prompt, await promptAsRun()) ? await survey(prompt) : drawn;
  if (all.some(({ id, node }) => nodeAt(id) !== node)) throw Error("The workflow changed meanwhile. Try again.");
  return found;
}

export async function speedUp() {
  const all = places();
  const on = new Set(all.filter(isActive).map(({ id }) => id));
  const found = await surveyAsRun(all).catch((error) => ({ error }));
  if (found.error) return [UNCHANGED, [found.error.message]];
  if (!found.samplers.length && !all.some(({ node }) => isCache(node) && !isPatch(node))) {
    return [UNCHANGED, ["This workflow has no sampler that runs a model on this computer."]];
  }
  const changed = await asOneUndoStep(() => patchAll(found.samplers, on));
  return [summaryOf(found.samplers, changed, on), warningsOf(found, on)];
}
