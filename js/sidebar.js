/** The panel for the whole workflow: its preset, Check, and a row for each sampler. */
import { app } from "../../scripts/app.js";
import { checkBar } from "./check.js";
import { commands, SIDEBAR } from "./commands.js";
import { button, element, note, setChildren, write } from "./element.js";
import { nameOf } from "./graph.js";
import { allCaches, isCache, presetBar, takesPreset, USUAL_PRESETS } from "./presets.js";
import { server } from "./prompts.js";
import { isCovered } from "./samplers.js";
import { Timeline } from "./timeline.js";

/** What to say of a sampler that has no run to show. */
function state(workflow, place) {
  const last = workflow.lastRun(place.id);
  if (last?.outdated === false && workflow.ranUncached(place.id)) return "ran uncached";
  if (!isCache(place.node) && !isCovered(place)) return "has no cache";
  return workflow.ranUncached(place.id) ? "ran uncached, before the workflow was changed" : "has not run yet";
}

function lastRun(workflow) {
  const runs = workflow.runs();
  const latest = server.prompts.find((prompt) =>
    runs.some(({ sampler }) => workflow.lastRun(sampler).prompt === prompt),
  );
  const total = latest && !latest.running && latest.outcome.total;
  return { runs, total: total ? `In all: ${total}` : "", outdated: runs.some((run) => run.outdated) };
}

function makePanel() {
  const run = (id) => commands.find((command) => command.id === id).function;
  const actions = [button("Speed up this workflow", run("OriCache.SpeedUp")), button("Remove", run("OriCache.Remove"))];
  const [presets, check] = [presetBar(["off", ...USUAL_PRESETS], allCaches), checkBar()];
  const [wired, total] = [note("oricache-wired"), element("div", "oricache-total")];
  const [others, timeline] = [element("div", "oricache-others"), new Timeline(160)];
  const rows = new Map(); // by sampler
  const root = element("div", "oricache oricache-sidebar", element("h2", "", "OriCache"));
  root.append(
    element("div", "oricache-buttons", ...actions),
    presets.root,
    wired,
    check.root,
    total,
    others,
    timeline.root,
  );

  function drawOthers(workflow, runs) {
    const without = workflow.samplers.filter(({ id }) => !runs.some(({ sampler }) => sampler === id));
    for (const place of without) {
      if (!rows.has(place.id)) rows.set(place.id, element("div", "oricache-other"));
      write(rows.get(place.id), `${nameOf(place.id)} ${state(workflow, place)}.`);
    }
    setChildren(
      others,
      without.map(({ id }) => rows.get(id)),
    );
  }

  function draw(workflow) {
    presets.draw();
    check.draw(workflow);
    const fixed = workflow.places.filter(({ node }) => isCache(node) && !takesPreset(node, "balanced"));
    write(wired, fixed.map(({ id }) => `${nameOf(id)} has a wired setting, so presets leave it alone.`).join("\n"));
    const last = lastRun(workflow);
    write(total, last.total);
    total.classList.toggle("outdated", last.outdated);
    drawOthers(workflow, last.runs);
    const lead = last.runs.length
      ? ""
      : `${allCaches().length ? "Run" : "Speed up and run"} the graph to see the time saved.`;
    timeline.draw({ runs: last.runs, lead, named: true });
  }

  return { root, draw };
}

let panel;

export function addSidebar() {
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
    },
  });
}

/** The function that draws it, if it is open. */
export const visibleSidebar = () => (panel?.root.isConnected ? [panel.draw] : []);
