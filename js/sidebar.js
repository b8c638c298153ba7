/** The panel for the whole workflow: its preset, Check, and a row for each sampler. */
import { app } from "../../scripts/app.js";
import { checkBar } from "./check.js";
import { commands, SIDEBAR } from "./commands.js";
import { assign, button, element, note, sentenceByLine, setChildren, write } from "./element.js";
import { everyPromptPart, speedsUpEveryPrompt } from "./every_prompt.js";
import { Player } from "./framepack_player.js";
import { nameOf } from "./graph.js";
import { guarded, keepDrawing } from "./parts.js";
import { allCaches, isCache, presetBar, takesPreset, USUAL_PRESETS } from "./presets.js";
import { lastRunAt, Timeline } from "./timeline.js";

/** Not those of a sampler that has since run without the cache. */
const lastRuns = ({ runs, results }) => runs.filter(({ sampler }) => !(sampler in results.without));

const hasCache = ({ active }) => active.some(({ node }) => isCache(node));
const followsSetting = (workflow) => speedsUpEveryPrompt() && !hasCache(workflow);

function wiredSettings() {
  const root = note("oricache-wired");
  function draw(workflow) {
    const fixed = workflow.places.filter(({ node }) => isCache(node) && !takesPreset(node, "balanced"));
    write(root, fixed.map(({ id }) => `${nameOf(id)} has a wired setting, so presets leave it alone.`).join("\n"));
  }
  return { root, draw };
}

function total() {
  const [time, text] = [note("oricache-time"), element("div", "oricache-total")];
  const root = element("div", "", time, text);
  function draw({ results }) {
    assign(root, { hidden: !results.total });
    write(time, results.total ? lastRunAt(results.total.time) : "");
    write(text, sentenceByLine(results.total?.text ?? ""));
  }
  return { root, draw };
}

/** What to say of a sampler that has no run to show. */
function state(workflow, place) {
  const { results } = workflow;
  if (place.id in results.without) return `was not sped up in its ${lastRunAt(results.without[place.id], "last run")}`;
  if (workflow.isBare(place) && !followsSetting(workflow)) return "is not sped up";
  return "has no run to show yet";
}

function samplersWithoutRuns() {
  const root = element("div", "oricache-others");
  function draw(workflow) {
    const sampled = new Set(lastRuns(workflow).map(({ sampler }) => sampler));
    const left = workflow.results.state === "known" ? workflow.samplers.filter(({ id }) => !sampled.has(id)) : [];
    const rows = left.map((_, index) => root.children[index] ?? element("div", "oricache-other"));
    for (const [index, place] of left.entries()) write(rows[index], `${nameOf(place.id)} ${state(workflow, place)}.`);
    setChildren(root, rows);
  }
  return { root, draw };
}

function timeline() {
  return new Timeline(160).asPart((workflow) => {
    const elsewhere = workflow.elsewhere.map((run) => ({ ...run, name: "Running for another workflow, or the API" }));
    const runs = [...elsewhere, ...lastRuns(workflow)];
    const isSpedUp = hasCache(workflow) || speedsUpEveryPrompt();
    const hint = `${isSpedUp ? "Run" : "Speed up and run"} the graph to see the time saved.`;
    return { runs, lead: runs.length ? "" : workflow.awaited(hint), named: true };
  });
}

/** A long job can be watched and stopped from any workflow. */
function videoElsewhere() {
  const player = new Player();
  function draw({ elsewhere }) {
    const run = elsewhere.find(({ video, status }) => video && status === "running");
    assign(player.root, { hidden: !run });
    player.draw(run, "");
  }
  return { root: player.root, draw };
}

function makePanel() {
  const run = (id) => commands.find((command) => command.id === id).function;
  const actions = [button("Speed up this workflow", run("OriCache.SpeedUp")), button("Remove", run("OriCache.Remove"))];
  const presets = () => presetBar(["off", ...USUAL_PRESETS], allCaches);
  const results = [total, samplersWithoutRuns, timeline, videoElsewhere];
  const parts = [presets, wiredSettings, checkBar, ...results, everyPromptPart].map(guarded);
  const root = element("div", "oricache oricache-sidebar", element("h2", "", "OriCache"));
  root.append(element("div", "oricache-buttons", ...actions), ...parts.map((part) => part.root));
  return { root, partsOnScreen: () => (root.isConnected ? parts : []) };
}

export function addSidebar() {
  let panel;
  app.extensionManager.registerSidebarTab({
    id: SIDEBAR,
    type: "custom",
    icon: "pi pi-bolt",
    title: "OriCache",
    label: "OriCache",
    tooltip: "OriCache",
    render(container) {
      panel ??= makePanel();
      container.style.height = "100%";
      container.replaceChildren(panel.root);
      keepDrawing(panel.partsOnScreen);
    },
  });
}
