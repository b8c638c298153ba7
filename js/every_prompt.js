/** The setting that speeds up every prompt. The server holds it, and it is fetched only to be shown. */
import { api } from "../../scripts/api.js";
import { assign, element, note, setChildren, tell } from "./element.js";
import { USUAL_PRESETS } from "./presets.js";
import { redraw } from "./redraw.js";
import { post } from "./server.js";

const [PATH, NAME] = ["/oricache/settings", "Speed up every prompt"];
const ABOUT = "For every workflow and app that uses this ComfyUI. Those that have a cache already are left alone.";

const menus = {}; // the latest in the panel, and in the settings
let preset; // undefined until the server has answered

export const speedsUpEveryPrompt = () => Boolean(preset) && preset !== "off";

function show(settings) {
  preset = settings?.every_prompt;
  const names = [...new Set(["off", ...USUAL_PRESETS, preset ?? "off"])];
  for (const menu of Object.values(menus)) {
    setChildren(menu, names.map((name) => element("option", "", name)));
    assign(menu, { value: preset ?? "", disabled: !preset });
  }
  redraw();
}

const load = () => api.fetchApi(PATH).then((answer) => answer.json()).catch(() => null).then(show);

async function choose({ target }) {
  const answer = await post(PATH, { every_prompt: target.value }).catch(() => null);
  const said = await answer?.json().catch(() => null);
  if (!answer?.ok) tell("The setting was not changed", [said?.error?.message ?? "ComfyUI cannot be reached."]);
  show(answer?.ok ? said : { every_prompt: preset });
}

function menuFor(where) {
  if (!Object.keys(menus).length) {
    api.addEventListener("oricache.settings", ({ detail }) => show(detail));
    api.addEventListener("reconnected", load);
  }
  menus[where] = Object.assign(element("select", "oricache-menu"), { ariaLabel: NAME, disabled: true });
  menus[where].addEventListener("change", choose);
  load();
  return menus[where];
}

export function everyPromptPart() {
  const about = Object.assign(note(""), { textContent: ABOUT });
  const root = element("div", "oricache-every-prompt", element("label", "", NAME, menuFor("panel")), about);
  return { root, draw() {} };
}

/** It draws its own menu, as an ordinary setting would be one user's, and would miss a change made by the API. */
export const everyPromptSetting = {
  id: "OriCache.EveryPrompt",
  category: ["OriCache", "Speed up", NAME],
  name: NAME,
  tooltip: ABOUT,
  type: () => menuFor("settings"),
  defaultValue: null,
};
