import { app } from "../../scripts/app.js";
import { element } from "./element.js";

const TUNED = { method: "tuned", cache_order: 1, alpha: 0.5 };
const PAPER = { method: "paper", alpha: 0.5, max_consecutive_skips: 0 };
const ORICACHE = { ...PAPER, cache_order: 0, score: "combined", start_percent: 0, end_percent: 1 };
const ARCACHE = { ...PAPER, cache_order: 1, watched_tokens: "history", first_section: "cached" };

export const PRESETS = {
  OriCachePatchModel: {
    quality: { tau: 0.75, ...TUNED },
    balanced: { tau: 1.5, ...TUNED },
    fast: { tau: 3, ...TUNED },
    draft: { tau: 6, ...TUNED },
    "paper 1.5": { tau: 1.5, ...ORICACHE },
    "paper 3.0": { tau: 3, ...ORICACHE },
  },
  ARCacheFramePackSampler: {
    quality: { delta: 0.05, ...TUNED },
    balanced: { delta: 0.1, ...TUNED },
    fast: { delta: 0.2, ...TUNED },
    draft: { delta: 0.3, ...TUNED },
    "paper slow": { delta: 0.1, ...ARCACHE },
    "paper fast": { delta: 0.3, ...ARCACHE },
  },
};

/** Buttons that set the node's ordinary widgets. `mark` presses the one that the widgets now match. */
export function presetBar(node, presets) {
  const widget = (name) => node.widgets.find((each) => each.name === name);
  const buttons = Object.entries(presets).map(([name, preset]) => {
    const values = Object.entries(preset);
    const button = element("button", "oricache-preset", name);
    button.title = values.map((pair) => pair.join(" ")).join(", ");
    button.addEventListener("click", () => {
      app.canvas.emitBeforeChange(); // makes one undo step of it
      for (const [key, value] of values) {
        widget(key).value = value;
        widget(key).callback?.(value, app.canvas, node);
      }
      app.canvas.emitAfterChange();
      node.setDirtyCanvas(true);
    });
    return { button, values };
  });

  function mark() {
    for (const { button, values } of buttons) {
      button.ariaPressed = values.every(([key, value]) => widget(key).value === value);
    }
  }

  for (const key of new Set(Object.values(presets).flatMap(Object.keys))) {
    const stock = widget(key).callback;
    widget(key).callback = function (...args) {
      const result = stock?.apply(this, args);
      mark();
      return result;
    };
  }
  mark();
  return { bar: element("div", "oricache-presets", ...buttons.map(({ button }) => button)), mark };
}
