/** The open workflow's wiring and last results. One serves all the panels of a redraw, and reads each once. */
import { app } from "../../scripts/app.js";
import { isActive, nodeAt, places } from "./graph.js";
import { CACHES } from "./presets.js";
import { lastSurvey } from "./samplers.js";
import { resultsOf } from "./server.js";

export const OFF = "This node is bypassed or muted, so it does nothing.";
const TROUBLES = {
  failed: "OriCache could not read the last run. ComfyUI's log has the error.",
  lost: "ComfyUI cannot be reached.",
};
const NO_SURVEY = { samplers: [], broadcast: [], prompt: {} };

export class Workflow {
  #uncached;
  #survey;

  constructor() {
    this.places = places();
    this.active = this.places.filter(isActive);
    this.results = resultsOf(app.rootGraph.id);
    this.trouble = TROUBLES[this.results.state] ?? "";
    const lost = (run) => (this.results.state === "lost" && run.status === "running" ? { ...run, status: "lost" } : run);
    /** Each sampler's last. */
    this.runs = this.results.runs.filter(({ sampler, kind }) => nodeAt(sampler)?.comfyClass === kind).map(lost);
    this.elsewhere = this.results.elsewhere.map(lost);
  }

  /** Those that went through this patch node, or that this FramePack sampler made. Equal samplers share one. */
  runsOf(node) {
    const own = this.runs.filter((run) => nodeAt(run.node) === node);
    return [...new Map(own.map((run) => [run.id, run])).values()];
  }

  /** From `results.reports`, `sheets` or `notes`: those of each of the node's places. */
  outputsOf(node, outputs) {
    return this.places.filter((place) => place.node === node).flatMap(({ id }) => outputs[id] ?? []);
  }

  /** What to say in place of a result: `hint`, if it is for the artist to run the graph. */
  awaited(hint) {
    if (this.results.state !== "known") return "";
    return this.results.running ? "The workflow is running." : hint;
  }

  isOff(node) {
    return !this.active.some((place) => place.node === node);
  }

  /** The server's, which comes a moment after an edit. */
  get #found() {
    return (this.#survey ??= lastSurvey(this.active) ?? NO_SURVEY);
  }

  /** With any that has run, as some pack's sampler may not look like one. */
  get samplers() {
    const ids = new Set([...this.#found.samplers.map(({ id }) => id), ...this.runs.map(({ sampler }) => sampler)]);
    return this.active.filter(({ node, id }) => ids.has(id) || CACHES[node.type]?.samples);
  }

  /** What the server found of a sampler, if some way to it has no cache. A broadcast one may reach an unwired one. */
  #bare(place) {
    const found = this.#found.samplers.find(({ id }) => id === place.id);
    const isBare = found?.bare.length || (found?.obstacle && !this.#found.broadcast.length);
    return isBare ? found : undefined;
  }

  isBare(place) {
    return Boolean(this.#bare(place));
  }

  /** The samplers that have no cache, and those with one behind a switch that last ran without it. */
  uncachedSamplers() {
    this.#uncached ??= this.samplers.filter((place) => {
      const found = this.#bare(place);
      return found && (!found.acting.length || place.id in this.results.without);
    });
    return this.#uncached;
  }

  /** "acting", "overridden", or "idle" for a patch node that no sampler's model comes through. Or not yet known. */
  roleOf(patch) {
    const { samplers, broadcast, prompt } = this.#found;
    const ids = this.active.filter(({ node, id }) => node === patch && id in prompt).map(({ id }) => id);
    const isAmong = (found) => found.some((id) => ids.includes(id));
    if (!ids.length) return undefined;
    if (isAmong(broadcast)) return "acting";
    return ["acting", "overridden"].find((role) => samplers.some((one) => isAmong(one[role]))) ?? "idle";
  }
}
