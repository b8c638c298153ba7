/** The commands of the main menu, the canvas menu and the workflow's panel. */
import { app } from "../../scripts/app.js";
import { check } from "./check.js";
import { tell } from "./element.js";
import { remove } from "./remove.js";
import { speedUp } from "./speed_up.js";

export const SIDEBAR = "oricache";

function showSidebar() {
  app.extensionManager.sidebarTab.activeSidebarTabId = SIDEBAR;
}

let speedingUp = Promise.resolve();

export const commands = [
  {
    id: "OriCache.SpeedUp",
    label: "Speed up this workflow",
    async function() {
      speedingUp = speedingUp.then(speedUp, speedUp); // one at a time, as each waits for the server
      tell(...(await speedingUp));
      showSidebar();
    },
  },
  {
    id: "OriCache.Check",
    label: "Check the speed-up against the original",
    function() {
      showSidebar();
      check();
    },
  },
  { id: "OriCache.Remove", label: "Remove OriCache from this workflow", function: () => tell(...remove()) },
];
