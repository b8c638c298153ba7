/** Runs the open graph uncached and as set, with the same seeds, and shows the two results. */
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { uncachedKeys, withSettings } from "./check_prompts.js";
import { assign, button, element, note, tell, write } from "./element.js";
import { asOneUndoStep, isWired, nameOf, nodeAt, setWidgets, widgetOf } from "./graph.js";
import { allCaches, applyPreset, CACHES, isCache, labelOf, presetOf, takesPreset, wiredAmong } from "./presets.js";
import { post, promptWith, refresh, server, watchServer } from "./prompts.js";
import { showResult } from "./result.js";
import { PATCH } from "./samplers.js";
import { activeTab } from "./tabs.js";
import { Workflow } from "./workflow.js";

const POLL_MS = 250;
const CANCELLED = "The check was cancelled.";

/** The checks of one tab. The graph is not touched until one has succeeded. */
class Check {
  phase = ""; // what is running, in words
  result = null;
  uncachedIds = new Set();
  #uncached; // the latest uncached run: its key, its prompt's id, and what was queued
  #cancelled;

  constructor(tab) {
    this.tab = tab;
  }

  async start(preset) {
    if (this.phase) return;
    [this.phase, this.#cancelled] = ["Starting", false];
    try {
      this.result = await this.#compare(new Workflow(this.tab), preset);
      if (activeTab() === this.tab) this.show();
    } catch (error) {
      tell("No check was made", [error.message]);
    } finally {
      this.phase = "";
    }
  }

  cancel() {
    this.#cancelled = true;
  }

  show() {
    if (this.result.preset) applyPreset(allCaches(), this.result.preset);
    this.result.preset = null;
    const profiles = Object.entries(this.result.profiles).filter(([id, profile]) => {
      const node = nodeAt(id);
      return node?.type === PATCH && !isWired(node, "profile") && widgetOf(node, "profile").value !== profile;
    });
    const useProfiles = () => {
      asOneUndoStep(() => profiles.forEach(([id, profile]) => setWidgets(nodeAt(id), { profile })));
      this.start();
    };
    showResult(this.result, (preset) => this.start(preset), profiles.length ? useProfiles : null);
  }

  async #compare(workflow, preset) {
    const caches = workflow.active.filter(({ node }) => isCache(node));
    if (!caches.length) throw Error("This workflow has no cache. Choose “Speed up this workflow” first.");
    for (const { id, node } of caches) {
      const wired = wiredAmong(node, CACHES[node.type].uncached);
      if (wired) throw Error(`${labelOf(node, wired)} comes from a wire in ${nameOf(id)}. Disconnect it to use Check.`);
    }
    watchServer();
    const keyOf = uncachedKeys(workflow);
    const [key, data] = [keyOf(workflow.prompt), await app.graphToPrompt()];
    const reusable = this.#uncached?.key === key && promptWith(this.#uncached.id);
    if (reusable) {
      // A text with {a|b} wildcards comes out differently each time.
      data.output = { ...this.#uncached.output, ...Object.fromEntries(caches.map(({ id }) => [id, data.output[id]])) };
    }
    const presetFor = (node) => (preset && takesPreset(node, preset) ? presetOf(node, preset) : {});
    const cachedData = withSettings(data, caches, presetFor);
    const uncachedData = withSettings(data, caches, (node) => CACHES[node.type].uncached);
    for (const { id, node } of caches) Object.assign(workflow.prompt[id].inputs, presetFor(node));
    const runUncached = async () => {
      const prompt = await this.#run(uncachedData, null);
      this.#uncached = { key, id: prompt.id, output: data.output };
      return prompt;
    };

    let uncached = reusable || (await runUncached());
    const cached = await this.#run(cachedData, workflow.prompt);
    const withFiles = ({ graph, outcome }) => keyOf(graph, outcome.fingerprints);
    if (reusable && withFiles(uncached) !== withFiles(cached)) uncached = await runUncached(); // one was replaced
    if (keyOf(uncached.graph) !== keyOf(cached.graph)) {
      throw Error("Another node pack changed the prompt between the two runs. Set its seed nodes to a fixed seed.");
    }

    this.phase = "Measuring";
    const answer = await api.fetchApi(`/oricache/check?uncached=${uncached.id}&cached=${cached.id}`, {
      timeoutMs: null,
    });
    if (!answer.ok) {
      this.#uncached = undefined;
      throw Error(await answer.text());
    }
    const measured = uncached.outcome.runs.filter((run) => run.profile).map((run) => [run.node, run.profile]);
    return { ...(await answer.json()), preset, profiles: Object.fromEntries(measured) };
  }

  /** The prompt, once it has ended well. `asSet` is the `readPrompt()` that it stands for, or null if it is uncached. */
  async #run(data, asSet) {
    if (this.#cancelled) throw Error(CANCELLED);
    this.phase = asSet ? "Running with the cache" : "Running uncached";
    const { prompt_id: id } = await api.queuePrompt(0, data).catch((error) => {
      throw Error(error.response ? `ComfyUI refused the workflow. ${error}` : "ComfyUI cannot be reached.");
    });
    this.tab.remember(id, asSet);
    if (!asSet) this.uncachedIds.add(id);
    for (;;) {
      await refresh();
      if (server.lost) throw Error("ComfyUI cannot be reached.");
      if (!server.waiting.includes(id) && !promptWith(id)?.running) break;
      if (this.#cancelled) await Promise.all([post("/queue", { delete: [id] }), post("/interrupt", { prompt_id: id })]);
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
    const prompt = promptWith(id);
    await prompt?.fetch();
    if (this.#cancelled || !prompt?.outcome || prompt.outcome.cancelled) throw Error(CANCELLED);
    if (prompt.outcome.error) throw Error(prompt.outcome.error);
    return prompt;
  }
}

export function check() {
  const tab = activeTab();
  if (tab) (tab.check ??= new Check(tab)).start();
}

export function checkBar() {
  const start = button("Check", check);
  const cancel = button("Cancel", () => activeTab().check.cancel());
  const show = button("Last result", () => activeTab().check.show());
  const phase = note("oricache-phase");
  start.title = "Runs the workflow uncached and as set, with the same seeds, and shows the two results.";
  return {
    root: element("div", "oricache-buttons oricache-check", start, cancel, show, phase),
    height: 28,
    draw({ tab }) {
      const busy = Boolean(tab.check?.phase);
      assign(start, { hidden: busy });
      assign(cancel, { hidden: !busy });
      assign(show, { hidden: busy || !tab.check?.result });
      write(phase, busy ? `${tab.check.phase}…` : "");
    },
  };
}
