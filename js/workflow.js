/** The open workflow at this moment, and the runs that belong to it. */
import { isActive, nodeAt, places, readPrompt } from "./graph.js";
import { CACHES, isCache } from "./presets.js";
import { server } from "./prompts.js";
import { isCovered, isSampler, patchesAbove, usesModel } from "./samplers.js";

const isLink = (value) => Array.isArray(value) && value.length === 2 && typeof value[0] === "string";
const isSeed = (name) => /seed/i.test(name);
const asText = (value) => JSON.stringify(value?.__value__ ?? value ?? ""); // a preview comes and goes as an empty input
const equal = (a, b) => a === b || asText(a) === asText(b);

/** Whether two prompts agree on a node and all above it. A seed that moves by itself in `now` may differ. */
function repeats(now, then, id) {
  const feedsSeed = new Map([[id, false]]); // grows as it is walked
  for (const [current, forSeed] of feedsSeed) {
    const [node, old] = [now[current], then[current]];
    if (!node || node.type !== old?.type) return false;
    for (const name of Object.keys({ ...node.inputs, ...old.inputs })) {
      const [value, seed] = [node.inputs[name], forSeed || isSeed(name)];
      if (!equal(value, old.inputs[name]) && !(seed && node.moving?.includes(name))) return false;
      if (isLink(value) && !feedsSeed.has(value[0])) feedsSeed.set(value[0], seed);
    }
  }
  return true;
}

/** One serves all the panels of a redraw, so what concerns the whole graph is worked out once. */
export class Workflow {
  #found = new Map();
  #runs;
  #uncached;
  #patches;

  constructor(tab) {
    this.tab = tab;
    this.places = places();
    this.active = this.places.filter(isActive);
    this.prompt = readPrompt(this.places);
    this.samplers = this.active.filter(({ node }) => isSampler(node) || CACHES[node.type]?.samples);
  }

  /** The prompt to show for a node, and whether queueing now would repeat it. */
  lastRun(id) {
    if (!this.#found.has(id)) this.#found.set(id, this.#find(id));
    return this.#found.get(id);
  }

  #find(id) {
    const known = this.tab.prompts;
    const isCurrent = (prompt) => repeats(this.prompt, known.get(prompt.id) ?? prompt.graph, id);
    const held = server.prompts.filter(
      ({ wanted, graph }) => wanted.has(id) && graph[id]?.type === this.prompt[id]?.type,
    );
    const prompt =
      held.find((one) => (one.running && known.has(one.id)) || isCurrent(one)) ??
      held.find((one) => (one.running && one.workflow === this.tab.graph) || known.has(one.id));
    if (!prompt) return undefined;
    if (!known.has(prompt.id)) this.tab.remember(prompt.id, null);
    return { prompt, outdated: !isCurrent(prompt) };
  }

  /** These runs of a `lastRun`, as they stand now. */
  #shown(runs, { prompt, outdated }) {
    const forCheck = this.tab.check?.uncachedIds.has(prompt.id);
    return runs
      .filter((run) => !(outdated && this.tab.orphans.has(run.id)))
      .map((run) => ({
        ...run,
        outdated,
        forCheck,
        status: server.lost && run.status === "running" ? "lost" : run.status,
      }));
  }

  #runsOfSampler(id) {
    const last = this.lastRun(id);
    return last?.prompt.outcome
      ? this.#shown(
          last.prompt.outcome.runs.filter(({ sampler }) => sampler === id),
          last,
        )
      : [];
  }

  /** Each sampler's latest. Anything that takes a model is asked, as some pack's sampler may not look like one. */
  runs() {
    this.#runs ??= this.active.filter(({ node }) => usesModel(node)).flatMap(({ id }) => this.#runsOfSampler(id));
    return this.#runs;
  }

  /** Those that went through this patch node, or that this FramePack sampler made. Equal samplers share one. */
  runsOf(node) {
    const own = this.runs().filter((run) => nodeAt(run.node) === node);
    return [...new Map(own.map((run) => [run.id, run])).values()];
  }

  /** One for each of the node's places that has run. */
  reportsOf(node) {
    return this.active.flatMap((place) => {
      const last = place.node === node && this.lastRun(place.id);
      const report = last && last.prompt.outcome?.reports[place.id];
      return report ? [{ ...report, runs: this.#shown(report.runs, last) }] : [];
    });
  }

  /** Whether this sampler's latest run is known, and went without the cache. */
  ranUncached(id) {
    const outcome = this.lastRun(id)?.prompt.outcome;
    return Boolean(outcome?.ran.includes(id)) && !outcome.runs.some(({ sampler }) => sampler === id);
  }

  /** The samplers that have no cache, or that a switch has led past theirs. */
  uncachedSamplers() {
    this.#uncached ??= this.samplers.filter((place) => {
      if (isCache(place.node) || isCovered(place)) return false;
      return !patchesAbove(place).acting.size || (this.ranUncached(place.id) && !this.lastRun(place.id).outdated);
    });
    return this.#uncached;
  }

  /** "acting", "overridden", or "idle" for a patch node that no sampler's model comes through. */
  roleOf(patch) {
    this.#patches ??= this.samplers.map((place) => patchesAbove(place));
    return ["acting", "overridden"].find((role) => this.#patches.some((found) => found[role].has(patch))) ?? "idle";
  }
}
