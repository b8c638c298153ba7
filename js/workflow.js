/** The open workflow's wiring and last results. One serves all the panels of a redraw, and reads each once. */
import { app } from "../../scripts/app.js";
import { isActive, nodeAt, places } from "./graph.js";
import { CACHES, isCache } from "./presets.js";
import { isCovered, isSampler, patchesAbove } from "./samplers.js";
import { resultsOf } from "./server.js";

export const OFF = "This node is bypassed or muted, so it does nothing.";
const TROUBLES = {
  failed: "OriCache could not read the last run. ComfyUI's log has the error.",
  lost: "ComfyUI cannot be reached.",
};

export class Workflow {
  #uncached;
  #patches;

  constructor() {
    this.places = places();
    this.active = this.places.filter(isActive);
    this.results = resultsOf(app.rootGraph.id);
    this.trouble = TROUBLES[this.results.state] ?? "";
    const lost = (run) => (this.results.state === "lost" && run.status === "running" ? { ...run, status: "lost" } : run);
    /** Each sampler's last. */
    this.runs = this.results.runs.filter(({ sampler, kind }) => nodeAt(sampler)?.comfyClass === kind).map(lost);
    this.elsewhere = this.results.elsewhere.map(lost);
    const ran = new Set(this.runs.map(({ sampler }) => sampler)); // some pack's sampler may not look like one
    this.samplers = this.active.filter(({ node, id }) => isSampler(node) || CACHES[node.type]?.samples || ran.has(id));
  }

  /** Those that went through this patch node, or that this FramePack sampler made. Equal samplers share one. */
  runsOf(node) {
    const own = this.runs.filter((run) => nodeAt(run.node) === node);
    return [...new Map(own.map((run) => [run.id, run])).values()];
  }

  /** From `results.reports` or `results.sheets`: one for each of the node's places that has run. */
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

  /** The samplers that have no cache, and those with one behind a switch that last ran without it. */
  uncachedSamplers() {
    this.#uncached ??= this.samplers.filter((place) => {
      if (isCache(place.node) || isCovered(place)) return false;
      return !patchesAbove(place).acting.size || place.id in this.results.without;
    });
    return this.#uncached;
  }

  /** "acting", "overridden", or "idle" for a patch node that no sampler's model comes through. */
  roleOf(patch) {
    this.#patches ??= this.samplers.map((place) => patchesAbove(place));
    return ["acting", "overridden"].find((role) => this.#patches.some((found) => found[role].has(patch))) ?? "idle";
  }
}
