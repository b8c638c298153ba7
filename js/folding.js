/** Folds a node's advanced widgets away. The Vue renderer does so by itself, and the classic one does not. */
import { app } from "../../scripts/app.js";
import { assign, button, element, note, write } from "./element.js";
import { asOneUndoStep, isWired } from "./graph.js";

const alwaysShown = () => app.extensionManager.setting.get("Comfy.Node.AlwaysShowAdvancedWidgets");

export const isUnfolded = (node) => Boolean(node.showAdvanced || alwaysShown());

/** Call it on a new node, while the widgets hold their defaults. */
export function foldingBar(node) {
  const advanced = node.widgets.filter((widget) => widget.options.advanced);
  const defaults = advanced.map((widget) => widget.value);
  const layoutWidgets = node.getLayoutWidgets;
  node.getLayoutWidgets = function () {
    return layoutWidgets.call(this).filter((widget) => !widget.advanced || this.showAdvanced); // or gaps are left
  };

  let folded;
  function fold() {
    const folds = advanced.map(
      ({ name }) => Boolean(LiteGraph.vueNodesMode) || !(alwaysShown() || isWired(node, name)),
    );
    if (String(folds) === folded) return;
    folded = String(folds);
    for (const [index, widget] of advanced.entries()) widget.advanced = folds[index];
    if (node.graph) node.expandToFitContent();
  }

  let heightFolded;
  /** The widgets take the node's spare room first, so that it grows no more than it must. */
  function toggle() {
    node.showAdvanced = !node.showAdvanced;
    if (node.showAdvanced) heightFolded = node.size[1];
    node.setSize([node.size[0], Math.max(heightFolded ?? node.size[1], node.computeSize()[1])]);
  }

  fold();
  const [more, changes] = [button("", () => asOneUndoStep(toggle)), note("oricache-folded")];
  return {
    root: element("div", "oricache-buttons", more, changes),
    height: 28,
    draw() {
      fold();
      const changed = advanced.filter((widget, index) => widget.value !== defaults[index]).map(({ name }) => name);
      const hidden = Boolean(LiteGraph.vueNodesMode || alwaysShown());
      assign(more, { textContent: node.showAdvanced ? "Fewer settings" : "More settings", hidden });
      write(changes, changed.length && !isUnfolded(node) ? `Also set: ${changed.join(", ")}` : "");
      assign(this.root, { hidden: hidden && changes.hidden });
    },
  };
}
