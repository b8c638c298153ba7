/** What the pack remembers of each of the editor's tabs. */
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { readPrompt } from "./graph.js";
import { allCaches } from "./presets.js";

const KEPT_PROMPTS = 256; // a batch is queued all at once

class Tab {
  /** By id, the prompts that this tab has shown or queued. One that it queued has its `readPrompt()` of that moment. */
  prompts = new Map();
  /** The runs of nodes that have gone, and whose ids new nodes have taken. */
  orphans = new Set();
  check = null;

  constructor(graph) {
    this.graph = graph;
  }

  remember(id, queued) {
    this.prompts.set(id, queued);
    if (this.prompts.size > KEPT_PROMPTS) this.prompts.delete(this.prompts.keys().next().value);
  }
}

const tabs = new WeakMap(); // by the editor's workflow object, which outlasts undoing and renaming

export function activeTab() {
  const [workflow, graph] = [app.extensionManager.workflow.activeWorkflow, app.rootGraph.id];
  if (!workflow || app.configuringGraph || (workflow.activeState?.id ?? graph) !== graph) return null; // switching
  if (tabs.get(workflow)?.graph !== graph) tabs.set(workflow, new Tab(graph));
  return tabs.get(workflow);
}

/** The editor and other packs rewrite some values as they queue, so the graph is later compared with itself as it was. */
export function rememberQueuedPrompts() {
  const queuePrompt = api.queuePrompt;
  api.queuePrompt = async function (...args) {
    if (!allCaches().length) return queuePrompt.apply(this, args);
    const [tab, queued] = [activeTab(), readPrompt()];
    const answer = await queuePrompt.apply(this, args);
    tab?.remember(answer.prompt_id, queued);
    return answer;
  };
}
