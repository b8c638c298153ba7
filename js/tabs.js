/** The server's record of each tab's latest prompt. Tabs may share a workflow id, so each marks what it queues. */
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";

export const MARK = "oricache_tab";
const STORAGE = "oricache.tabs";

class Tab {
  prompt = null;
  runs = [];
  reports = {};
  #held = null; // the messages that arrive during a fetch
  #fetchAgain = false;

  /** `profiles` holds what calibrating last measured, by node. */
  constructor({ graph, mark = Math.random().toString(36).slice(2), queued = false, profiles = {} }) {
    Object.assign(this, { graph, mark, queued, profiles });
  }

  async fetch() {
    this.#fetchAgain = true;
    if (this.#held) return;
    while (this.#fetchAgain) {
      [this.#held, this.#fetchAgain] = [[], false];
      const latest = await api
        .fetchApi(`/oricache/runs?tab=${this.mark}`)
        .then((answer) => answer.json())
        .catch(() => null);
      if (latest?.prompt) {
        Object.assign(this, { prompt: latest.prompt, runs: latest.runs, reports: latest.reports });
        for (const run of this.runs) this.#noteProfile(this.prompt, run);
      }
      for (const message of this.#held) this.#merge(message);
    }
    this.#held = null;
  }

  async take(message) {
    this.#noteProfile(message.prompt, message.run);
    if (this.#held) this.#held.push(message);
    if (!this.#merge(message)) await this.fetch();
  }

  /** False if the message does not follow on from what is known. */
  #merge({ prompt, run }) {
    const known = this.runs.find(({ order }) => order === run.order);
    if (prompt !== this.prompt || !known || known.steps.length < run.first_step) return false;
    if (known.status === "running" && run.evaluations >= known.evaluations) {
      Object.assign(known, run, { steps: known.steps.slice(0, run.first_step).concat(run.steps) });
    }
    return true;
  }

  #noteProfile(prompt, { node, order, profile, status }) {
    const known = this.profiles[node];
    if (profile && status === "finished" && (known?.prompt !== prompt || known.order < order)) {
      this.profiles[node] = { prompt, order, profile, used: false };
    }
  }
}

const tabs = new WeakMap(); // by the editor's workflow object, which outlasts undoing and renaming
const beforeReload = JSON.parse(sessionStorage.getItem(STORAGE) ?? "{}"); // by path
const workflows = () => app.extensionManager.workflow;

export function activeTab() {
  const [workflow, graph] = [workflows().activeWorkflow, app.rootGraph.id];
  if (!workflow || app.configuringGraph || (workflow.activeState?.id ?? graph) !== graph) return null; // switching
  if (tabs.get(workflow)?.graph !== graph) {
    const saved = beforeReload[workflow.path]?.graph === graph && beforeReload[workflow.path];
    tabs.set(workflow, new Tab(saved || { graph }));
    if (saved) delete beforeReload[workflow.path];
  }
  return tabs.get(workflow);
}

export const tabMarked = (mark) =>
  workflows()
    .openWorkflows.map((one) => tabs.get(one))
    .find((tab) => tab?.mark === mark);

export function saveTabs() {
  const saved = workflows().openWorkflows.map((workflow) => [
    workflow.path,
    tabs.get(workflow) ?? beforeReload[workflow.path],
  ]);
  const brief = saved.filter(([, tab]) => tab).map(([path, tab]) => [path, { ...tab, runs: [], reports: {} }]);
  sessionStorage.setItem(STORAGE, JSON.stringify(Object.fromEntries(brief)));
}
