import { assign, button, element } from "./element.js";
import { isWired, setWidgets, widgetOf } from "./graph.js";

const SHARED = { cache_order: 1, alpha: 0.5, max_consecutive_skips: 0 };
const ORICACHE = { ...SHARED, score: "combined", start_percent: 0, end_percent: 1 };
const ARCACHE = { ...SHARED, first_section: "cached", watched_tokens: "history" };
const ABOUT = {
  tuned: "Each preset from quality to draft is faster, and further from the uncached result.",
  paper: "The published rule. How many steps it skips depends on the model.",
};

export const ORICACHE_PRESETS = {
  quality: { tau: 0.75, method: "tuned", ...ORICACHE },
  balanced: { tau: 1.5, method: "tuned", ...ORICACHE },
  fast: { tau: 3, method: "tuned", ...ORICACHE },
  draft: { tau: 6, method: "tuned", ...ORICACHE },
  "paper 1.5": { tau: 1.5, method: "paper", ...ORICACHE, cache_order: 0 },
  "paper 3.0": { tau: 3, method: "paper", ...ORICACHE, cache_order: 0 },
};

export const ARCACHE_PRESETS = {
  quality: { delta: 0.05, method: "tuned", ...ARCACHE },
  balanced: { delta: 0.1, method: "tuned", ...ARCACHE },
  fast: { delta: 0.2, method: "tuned", ...ARCACHE },
  draft: { delta: 0.3, method: "tuned", ...ARCACHE },
  "paper slow": { delta: 0.1, method: "paper", ...ARCACHE },
  "paper fast": { delta: 0.3, method: "paper", ...ARCACHE },
};

/** Buttons that set the node's ordinary widgets. The one that the widgets match is pressed. */
export function presetBar(node, presets) {
  const label = (name) => (widgetOf(node, name).label ?? name).replace(/ \(.*/, "");
  const buttons = Object.entries(presets).map(([name, preset]) => [
    button(name, () => setWidgets(node, preset)),
    preset,
  ]);
  return {
    root: element("div", "oricache-buttons oricache-presets", ...buttons.map(([made]) => made)),
    draw() {
      for (const [made, preset] of buttons) {
        const values = Object.entries(preset);
        const wired = Object.keys(preset).find((name) => isWired(node, name));
        const matches = values.every(([name, value]) => widgetOf(node, name).value === value);
        const sets = values.map(([name, value]) => `${label(name)} ${value}`).join(", ");
        assign(made, {
          disabled: Boolean(wired),
          ariaPressed: String(matches && !wired),
          title: wired
            ? `${label(wired)} comes from a wire. Disconnect it to use presets.`
            : `${ABOUT[preset.method]}\nSets ${sets}.`,
        });
      }
    },
  };
}
