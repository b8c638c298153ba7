/** Tells samplers by what they take and give, so that other packs' count too, and traces their models. */
import { sourceOf } from "./graph.js";

export const PATCH = "OriCachePatchModel";
const CARRIES_MODEL = /^(MODEL|GUIDER)$|PIPE|CONTEXT$/;

export const isOurs = (node) => /^(OriCache|ARCache)/.test(node.type);
export const takes = (node, type) => node.inputs.some((input) => type.test(input.type));
export const gives = (node, type) => node.outputs.some((output) => type.test(output.type));
const hasField = (node, name) => [...node.inputs, ...(node.widgets ?? [])].some((field) => name.test(field.name));

export const isGuider = (node) => takes(node, /^MODEL$/) && gives(node, /^GUIDER$/);

export function isSampler(node) {
  if (isOurs(node) || node.isVirtualNode || !gives(node, /^(LATENT|IMAGE|VIDEO|AUDIO|SEGS)$/)) return false;
  if (takes(node, /^GUIDER$/)) return true;
  if (takes(node, /MODEL$|PIPE/) && hasField(node, /^(.*_)?steps$|^sampler(_name)?$/)) return true;
  const makesLatent = takes(node, /^MODEL$/) && gives(node, /^LATENT$/) && !gives(node, /^MODEL$/);
  return makesLatent && (takes(node, /^CONDITIONING$/) || hasField(node, /seed/));
}

/** A guider's second model runs with the patches of its first. */
export function modelSlots(node) {
  const slots = [...node.inputs.keys()].filter((slot) => node.inputs[slot].type === "MODEL");
  return isGuider(node) ? slots.slice(0, 1) : slots;
}

function modelSources(place, slots) {
  const { node } = place;
  return (slots ?? (isGuider(node) ? modelSlots(node) : [...node.inputs.keys()])).flatMap((slot) => {
    const source = sourceOf(place, slot);
    const types = source?.place ? [node.inputs[slot].type, source.place.node.outputs[source.slot].type] : [];
    return types.some((type) => CARRIES_MODEL.test(type)) ? [source.place] : [];
  });
}

/**
 * The patch nodes on the ways from a loader to this node, or to these `slots` of it. A switch makes several ways.
 * On each, the last one is `acting` and any other `overridden`. `bare` says that some way has none.
 */
export function patchesAbove(place, slots) {
  const found = { acting: new Set(), overridden: new Set(), bare: false };
  const waiting = modelSources(place, slots).map((source) => [source, false]);
  const seen = new Set();
  for (const [current, patched] of waiting) {
    if (seen.has(`${current.id} ${patched}`)) continue;
    seen.add(`${current.id} ${patched}`);
    const [isPatch, sources] = [current.node.type === PATCH, modelSources(current)];
    if (isPatch) found[patched ? "overridden" : "acting"].add(current.node);
    if (!sources.length && !patched && !isPatch) found.bare = true;
    waiting.push(...sources.map((source) => [source, patched || isPatch]));
  }
  return found;
}

export function isCovered(place, slots) {
  const { acting, bare } = patchesAbove(place, slots);
  return acting.size > 0 && !bare;
}
