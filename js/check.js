/** Runs the open graph uncached and as set, with the same seeds, and shows the two results. */
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { uncachedKeys, withSettings } from "./check_prompts.js";
import { assign, button, element, note, tell, write } from "./element.js";
import { asOneUndoStep, isActive, isWired, nameOf, nodeAt, places, setWidgets, widgetOf } from "./graph.js";
import { allCaches, applyPreset, CACHES, isCache, labelOf, presetOf, takesPreset, wiredAmong } from "./presets.js";
import { redraw } from "./redraw.js";
import { showResult } from "./result.js";
import { isPatch } from "./samplers.js";
import { post } from "./server.js";

const POLL_MS = 250;
const CANCELLED = "The check was cancelled.";
const checks = new WeakMap(); // by the editor's tab, which outlasts undoing and renaming

const activeTab = () => app.extensionManager.workflow.activeWorkflow;

/** A tab can be given another workflow. */
function activeCheck() {
  const check = checks.get(activeTab());
  return check?.workflow === app.rootGraph.id ? check : undefined;
}

/** How a prompt went, or is going. Null if ComfyUI does not know it. */
async function promptWith(id) {
  const answer = await api.fetchApi(`/oricache/prompts/${encodeURIComponent(id)}`).catch(() => null);
  if (!answer?.ok) throw Error("ComfyUI cannot be reached.");
  const prompt = await answer.json();
  return prompt && { ...prompt, id };
}

/** The checks of one tab. The graph is not touched until one has succeeded. */
class Check {
  workflow = app.rootGraph.id;
  phase = ""; // what is running, in words
  result = null;
  originalId; // of the latest uncached prompt to be queued
  #uncached; // the latest uncached run: its key, its prompt's id, and what was queued
  #cancelled;

  #enter(phase) {
    this.phase = phase;
    redraw();
  }

  async start(preset) {
    if (this.phase) return;
    this.#cancelled = false;
    this.#enter("Starting");
    try {
      this.result = await this.#compare(places().filter(isActive), preset);
      if (activeCheck() === this) this.show();
    } catch (error) {
      tell("No check was made", [error.message]);
    } finally {
      this.#enter("");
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
      return node && isPatch(node) && !isWired(node, "profile") && widgetOf(node, "profile").value !== profile;
    });
    const useProfiles = () => {
      asOneUndoStep(() => profiles.forEach(([id, profile]) => setWidgets(nodeAt(id), { profile })));
      this.start();
    };
    showResult(this.result, (preset) => this.start(preset), profiles.length ? useProfiles : null);
  }

  async #compare(active, preset) {
    const caches = active.filter(({ node }) => isCache(node));
    if (!caches.length) throw Error("This workflow has no cache. Choose “Speed up this workflow” first.");
    for (const { id, node } of caches) {
      const wired = wiredAmong(node, CACHES[node.type].uncached);
      if (wired) throw Error(`${labelOf(node, wired)} comes from a wire in ${nameOf(id)}. Disconnect it to use Check.`);
    }
    const data = await app.graphToPrompt();
    const { key, keyOf } = uncachedKeys(active, data.output);
    const earlier = this.#uncached?.key === key && (await promptWith(this.#uncached.id));
    const reusable = earlier?.runs?.length ? earlier : null;
    if (reusable) {
      // A text with {a|b} wildcards comes out differently each time.
      data.output = { ...this.#uncached.output, ...Object.fromEntries(caches.map(({ id }) => [id, data.output[id]])) };
    }
    const presetFor = (node) => (preset && takesPreset(node, preset) ? presetOf(node, preset) : {});
    const cachedData = withSettings(data, caches, presetFor);
    const uncachedData = withSettings(data, caches, (node) => CACHES[node.type].uncached);
    const runUncached = async () => {
      const prompt = await this.#run(uncachedData, true);
      this.#uncached = { key, id: prompt.id, output: data.output };
      return prompt;
    };

    let uncached = reusable || (await runUncached());
    const cached = await this.#run(cachedData, false);
    const withFiles = ({ graph, fingerprints }) => keyOf(graph, fingerprints);
    if (reusable && withFiles(uncached) !== withFiles(cached)) uncached = await runUncached(); // one was replaced
    if (keyOf(uncached.graph) !== keyOf(cached.graph)) {
      throw Error("Another node pack changed the prompt between the two runs. Set its seed nodes to a fixed seed.");
    }

    this.#enter("Measuring");
    const answer = await api.fetchApi(`/oricache/check?uncached=${uncached.id}&cached=${cached.id}`, {
      timeoutMs: null,
    });
    if (!answer.ok) {
      this.#uncached = undefined;
      throw Error(await answer.text());
    }
    const measured = uncached.runs.filter((run) => run.profile).map((run) => [run.node, run.profile]);
    return { ...(await answer.json()), preset, profiles: Object.fromEntries(measured) };
  }

  /** The prompt, once it has ended well. */
  async #run(data, original) {
    if (this.#cancelled) throw Error(CANCELLED);
    this.#enter(original ? "Running the original" : "Running it sped up");
    const { prompt_id: id } = await api.queuePrompt(0, data).catch((error) => {
      throw Error(error.response ? `ComfyUI refused the workflow. ${error}` : "ComfyUI cannot be reached.");
    });
    if (original) this.originalId = id;
    let prompt;
    while ((prompt = await promptWith(id)) && !prompt.ended) {
      if (this.#cancelled) await Promise.all([post("/queue", { delete: [id] }), post("/interrupt", { prompt_id: id })]);
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
    if (this.#cancelled || !prompt || prompt.cancelled) throw Error(CANCELLED);
    if (prompt.error) throw Error(prompt.error);
    return prompt;
  }
}

export function check() {
  if (!activeCheck()) checks.set(activeTab(), new Check());
  activeCheck().start();
}

export const isOriginal = (promptId) => activeCheck()?.originalId === promptId;

export function checkBar() {
  const start = button("Check", check);
  const cancel = button("Cancel", () => activeCheck().cancel());
  const show = button("Last result", () => activeCheck().show());
  const phase = note("oricache-phase");
  start.title = "Runs the workflow as the original and sped up, with the same seeds, and shows the two results.";
  return {
    root: element("div", "oricache-buttons oricache-check", start, cancel, show, phase),
    height: 28,
    draw() {
      const { phase: doing, result } = activeCheck() ?? {};
      assign(start, { hidden: Boolean(doing) });
      assign(cancel, { hidden: !doing });
      assign(show, { hidden: Boolean(doing) || !result });
      write(phase, doing ? `${doing}…` : "");
    },
  };
}
