import { app } from "../../scripts/app.js";
import { commands } from "./commands.js";
import { addStylesheet, letBoxesScroll } from "./element.js";
import { addPanel, visiblePanels } from "./panel.js";
import { server, watchServer } from "./prompts.js";
import { addSidebar, visibleSidebar } from "./sidebar.js";
import { activeTab, rememberQueuedPrompts } from "./tabs.js";
import { Workflow } from "./workflow.js";

// No event covers every way in which a widget's value or wire can change, so the panels also look for themselves.
const REDRAW_MS = 200;
let drawPending = false;

function draw() {
  drawPending = false;
  const tab = activeTab();
  const panels = tab ? [...visiblePanels(), ...visibleSidebar()] : [];
  if (!panels.length) return;
  watchServer();
  const workflow = new Workflow(tab);
  for (const drawPanel of panels) drawPanel(workflow);
}

function drawSoon() {
  if (!drawPending) requestAnimationFrame(draw);
  drawPending = true;
}

app.registerExtension({
  name: "oricache",
  commands,
  menuCommands: [{ path: ["OriCache"], commands: commands.map(({ id }) => id) }],
  getCanvasMenuItems: () => [
    null,
    ...commands.map((command) => ({ content: command.label, callback: command.function })),
  ],
  init() {
    addStylesheet("style.css");
  },
  setup() {
    rememberQueuedPrompts();
    letBoxesScroll();
    addSidebar();
    server.onChange = drawSoon;
    window.addEventListener("click", ({ target }) => target.closest?.(".oricache") && drawSoon());
    setInterval(drawSoon, REDRAW_MS);
  },
  nodeCreated: addPanel,
});
