/** The nodes that hold a cache, their presets, and the buttons that set them. */
import { assign, button, element } from "./element.js";
import { asOneUndoStep, isWired, places, setWidgets, widgetOf } from "./graph.js";

const SHARED = { cache_order: 1, alpha: 0.5, max_consecutive_skips: 0 };
const ORICACHE = { ...SHARED, score: "combined", start_percent: 0, end_percent: 1 };
const ARCACHE = { ...SHARED, first_section: "cached", watched_tokens: "history" };
const ABOUT = {
  tuned: "Each preset from quality to draft is faster, and further from the uncached result.",
  paper: "The published rule. How many steps it skips depends on the model.",
};

export const USUAL_PRESETS = ["quality", "balanced", "fast", "draft"];

const FRAMEPACK = {
  samples: true,
  uncached: { delta: 0 },
  presets: {
    off: { delta: 0 },
    quality: { delta: 0.05, method: "tuned", ...ARCACHE },
    balanced: { delta: 0.1, method: "tuned", ...ARCACHE },
    fast: { delta: 0.2, method: "tuned", ...ARCACHE },
    draft: { delta: 0.3, method: "tuned", ...ARCACHE },
    "paper slow": { delta: 0.1, method: "paper", ...ARCACHE },
    "paper fast": { delta: 0.3, method: "paper", ...ARCACHE },
  },
};

/** By node type. `uncached` is what Check sets to have every step computed. */
export const CACHES = {
  OriCachePatchModel: {
    uncached: { calibrate: true },
    presets: {
      off: { tau: 0 },
      quality: { tau: 0.75, method: "tuned", ...ORICACHE },
      balanced: { tau: 1.5, method: "tuned", ...ORICACHE },
      fast: { tau: 3, method: "tuned", ...ORICACHE },
      draft: { tau: 6, method: "tuned", ...ORICACHE },
      "paper 1.5": { tau: 1.5, method: "paper", ...ORICACHE, cache_order: 0 },
      "paper 3.0": { tau: 3, method: "paper", ...ORICACHE, cache_order: 0 },
    },
  },
  ARCacheFramePackSampler: FRAMEPACK,
  ARCacheFramePackOneFrame: FRAMEPACK,
};

export const isCache = (node) => Object.hasOwn(CACHES, node.type);

export const allCaches = () => [...new Set(places().map(({ node }) => node))].filter(isCache);

export const labelOf = (node, name) => (widgetOf(node, name).label ?? name).replace(/ \(.*/, "");

export const presetOf = (node, name) =>
  Object.fromEntries(Object.entries(CACHES[node.type].presets[name]).filter(([field]) => widgetOf(node, field)));

export const wiredAmong = (node, values) => Object.keys(values).find((field) => isWired(node, field));

export const takesPreset = (node, name) => !wiredAmong(node, presetOf(node, name));

export function applyPreset(nodes, name) {
  asOneUndoStep(() => {
    for (const node of nodes.filter((one) => takesPreset(one, name))) setWidgets(node, presetOf(node, name));
  });
}

const hasPreset = (node, name) =>
  Object.entries(presetOf(node, name)).every(([field, value]) => widgetOf(node, field).value === value);

function tooltip(nodes, name) {
  const [node] = nodes;
  const preset = presetOf(node, name);
  const wired = wiredAmong(node, preset);
  if (wired) return `${labelOf(node, wired)} comes from a wire. Disconnect it to use presets.`;
  const sets = Object.entries(preset).map(([field, value]) => `${labelOf(node, field)} ${value}`);
  return `${ABOUT[preset.method] ?? "Every step is computed."}\nSets ${sets.join(", ")}.`;
}

/** Buttons that set the ordinary widgets of `nodes()`. The one that they all match is pressed. */
export function presetBar(names, nodes, choose = (name) => applyPreset(nodes(), name)) {
  const buttons = names.map((name) => button(name, () => choose(name)));
  return {
    root: element("div", "oricache-buttons oricache-presets", ...buttons),
    height: 28,
    draw() {
      const all = nodes();
      for (const [index, name] of names.entries()) {
        const free = all.filter((node) => takesPreset(node, name));
        assign(buttons[index], {
          disabled: !free.length,
          ariaPressed: String(free.length > 0 && free.every((node) => hasPreset(node, name))),
          title: all.length ? tooltip([...free, ...all], name) : "",
        });
      }
    },
  };
}
