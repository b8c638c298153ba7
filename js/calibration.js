import { app } from "../../scripts/app.js";
import { assign, button, element } from "./element.js";
import { isWired, nodeAt, setWidgets, widgetOf } from "./graph.js";

const WIRED = "calibrate or profile comes from a wire. Disconnect it to use this button.";

/** Queues once with `calibrate` on in the prompt alone, so that a failed or cancelled run cannot leave it on. */
async function queueCalibration(node) {
  while (app.processingQueue) await new Promise((resolve) => setTimeout(resolve, 50));
  const widget = widgetOf(node, "calibrate");
  const stock = widget.serializeValue;
  widget.serializeValue = () => true;
  try {
    await app.queuePrompt(0, 1);
  } finally {
    widget.serializeValue = stock;
  }
}

/** Puts each newly measured profile into its node, once. */
export function fillProfiles(tab) {
  for (const [path, measured] of Object.entries(tab.profiles).filter(([, { used }]) => !used)) {
    measured.used = true;
    const node = nodeAt(path);
    if (node && widgetOf(node, "calibrate")) setWidgets(node, { calibrate: false, profile: measured.profile });
  }
}

export function calibrationBar(node) {
  let queueing = false;
  const calibrate = button("Calibrate", async () => {
    if (queueing) return;
    queueing = true;
    await queueCalibration(node).finally(() => (queueing = false));
  });
  const clear = button("Clear profile", () => setWidgets(node, { profile: "" }));
  const state = element("span", "oricache-note");
  return {
    root: element("div", "oricache-buttons oricache-calibration", calibrate, clear, state),
    draw() {
      const wired = isWired(node, "calibrate") || isWired(node, "profile");
      const filled = Boolean(widgetOf(node, "profile").value);
      assign(calibrate, {
        disabled: wired,
        title: wired ? WIRED : "Runs the graph once with no step skipped, and fills profile with what it measures.",
      });
      assign(clear, { disabled: wired || !filled, title: wired ? WIRED : "Goes back to the built-in profile." });
      assign(state, {
        textContent: isWired(node, "profile") ? "Wired profile" : filled ? "Calibrated" : "Built-in profile",
      });
    },
  };
}
