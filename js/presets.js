/** The nodes that hold a cache, their presets, and the buttons that set them. */
import { assign, button, element } from "./element.js";
import { asOneUndoStep, isWired, places, setWidgets, widgetOf } from "./graph.js";

const ABOUT = {
  tuned: "Each preset from quality to draft is faster, and further from the original.",
  paper: "The published rule. How many steps it skips depends on the model.",
};

export const USUAL_PRESETS = ["quality", "balanced", "fast", "draft"];

/** By node type. `uncached` is what Check sets to have every step computed. */
export const CACHES = {
  OriCachePatchModel: { uncached: { calibrate: true } },
  OriCachePatchPipe: { uncached: { calibrate: true } },
  ARCacheFramePackSampler: { uncached: { delta: 0 }, samples: true },
  ARCacheFramePackOneFrame: { uncached: { delta: 0 }, samples: true },
};

/** The server sends a node's presets with its threshold's input. */
export function readPresets({ name, input }) {
  if (!Object.hasOwn(CACHES, name)) return;
  const inputs = Object.values({ ...input.required, ...input.optional });
  CACHES[name].presets = inputs.find(([, options]) => options?.presets)[1].presets;
}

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

export const isSwitchedOff = (node) => takesPreset(node, "off") && hasPreset(node, "off");

/** Undoes "off", which sets only the threshold. */
export function switchOn(node) {
  const [threshold] = Object.keys(presetOf(node, "off"));
  setWidgets(node, { [threshold]: presetOf(node, "balanced")[threshold] });
}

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
