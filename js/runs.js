/** The runs of each open workflow's latest prompt, put together from the server's messages. */
export class Runs {
  #workflows = new Map();

  take({ workflow, prompt, runs }) {
    if (this.#workflows.get(workflow)?.prompt !== prompt) this.#workflows.set(workflow, { prompt, runs: new Map() });
    const known = this.#workflows.get(workflow).runs;
    for (const run of runs) {
      const key = `${run.sampler}/${run.run}`;
      const steps = known.get(key)?.steps.slice(0, run.first_step) ?? [];
      steps.length = run.first_step; // leaves gaps if the page was opened mid-run
      known.set(key, { ...run, steps: steps.concat(run.steps) });
    }
  }

  of(workflow) {
    return [...(this.#workflows.get(workflow)?.runs.values() ?? [])];
  }
}
