import { app } from "../../scripts/app.js";
import { commands } from "./commands.js";
import { addStylesheet, letBoxesScroll } from "./element.js";
import { everyPromptSetting } from "./every_prompt.js";
import { addPanel } from "./panel.js";
import { readPresets } from "./presets.js";
import { redraw } from "./redraw.js";
import { addSidebar } from "./sidebar.js";

app.registerExtension({
  name: "oricache",
  commands,
  settings: [everyPromptSetting],
  menuCommands: [{ path: ["OriCache"], commands: commands.map(({ id }) => id) }],
  getCanvasMenuItems: () => [
    null,
    ...commands.map((command) => ({ content: command.label, callback: command.function })),
  ],
  init() {
    addStylesheet("style.css");
  },
  setup() {
    letBoxesScroll();
    addSidebar();
  },
  beforeRegisterNodeDef: (_, definition) => readPresets(definition),
  nodeCreated: addPanel,
  afterConfigureGraph: redraw,
});
