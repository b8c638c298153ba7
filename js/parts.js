/** Draws the panels on screen. A part of one is `{ root, height, draw(workflow) }`, and fails by itself. */
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { element, write } from "./element.js";
import { drawWith, redraw } from "./redraw.js";
import { listenToServer } from "./server.js";
import { Workflow } from "./workflow.js";

const SETTINGS = ["Comfy.VueNodes.Enabled", "Comfy.Node.AlwaysShowAdvancedWidgets"];
const NOTE_HEIGHT = 40;
const finders = new Set();

/** The part that `make` gives. While it cannot be made or drawn, a note stands in its place. */
export function guarded(make) {
  const failure = Object.assign(element("div", "oricache-warning oricache-failure"), { hidden: true });
  let part;
  function attempt(action) {
    try {
      action();
      write(failure, "");
    } catch (error) {
      if (failure.hidden) console.warn("OriCache could not show a panel.", error);
      write(failure, `OriCache could not show this panel: ${error?.message}. Running the workflow is not affected.`);
    }
  }
  attempt(() => (part = make()));
  return {
    root: element("div", "oricache-part", failure, part?.root ?? ""),
    height: () => (part ? part.height * (part.isShown?.() ?? !part.root.hidden) : NOTE_HEIGHT),
    draw(workflow) {
      if (part) attempt(() => part.draw(workflow()));
    },
  };
}

function drawAll() {
  let workflow;
  for (const part of [...finders].flatMap((find) => find())) part.draw(() => (workflow ??= new Workflow()));
}

function listen() {
  listenToServer();
  api.addEventListener("graphChanged", redraw);
  for (const event of ["click", "change", "keyup", "litegraph:set-graph"]) window.addEventListener(event, redraw, true);
  for (const setting of SETTINGS) app.ui?.settings?.addEventListener?.(`${setting}.change`, redraw);
}

/** `find` gives the guarded parts that are on screen. The pack listens to nothing until the first call. */
export function keepDrawing(find) {
  if (!finders.size) listen();
  finders.add(find);
  drawWith(drawAll);
}
