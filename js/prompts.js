/** A copy of the server's recent prompts. What the cache did in one, its `outcome`, is fetched when first asked for. */
import { api } from "../../scripts/api.js";

/** `prompts` holds the latest first, and `waiting` the ids of those that have not started. */
export const server = { prompts: [], waiting: [], lost: false, onChange() {} };

async function get(path) {
  const answer = await api.fetchApi(`/oricache/${path}`).catch(() => null);
  server.lost = !answer || answer.status >= 500; // a proxy answers for a server that is down
  return answer?.ok ? answer.json().catch(() => null) : null;
}

/** Calls never overlap, and each one's promise waits for a turn that began after it. */
function inTurns(work) {
  let [current, next] = [Promise.resolve(), null];
  return () =>
    (next ??= current.then(() => {
      next = null;
      return (current = work().finally(() => server.onChange()));
    }));
}

class Prompt {
  #outcome;
  #held = null; // the steps that arrive during a fetch

  constructor(outline) {
    Object.assign(this, outline, { wanted: new Set(outline.wanted) });
  }

  get outcome() {
    if (this.#outcome === undefined) {
      this.#outcome = null;
      this.fetch();
    }
    return this.#outcome;
  }

  fetch = inTurns(async () => {
    this.#held = [];
    this.#outcome = (await get(`prompts/${encodeURIComponent(this.id)}`)) ?? this.#outcome;
    for (const progress of this.#held) this.#merge(progress);
    this.#held = null;
  });

  /** `progress` is what a run's latest step changed. With none, anything may have. */
  update(progress) {
    if (this.#outcome === undefined) return;
    if (progress) this.#held?.push(progress);
    if (progress && this.#merge(progress)) server.onChange();
    else this.fetch();
  }

  /** False if it does not follow on from what is known. */
  #merge(progress) {
    const runs = this.#outcome?.runs.filter(
      ({ id, steps }) => id === progress.id && steps.length >= progress.first_step,
    );
    for (const run of runs?.filter((one) => one.status === "running" && one.evaluations <= progress.evaluations) ??
      []) {
      Object.assign(run, progress, { steps: run.steps.slice(0, progress.first_step).concat(progress.steps) });
    }
    return runs?.length > 0;
  }
}

export const promptWith = (id) => server.prompts.find((prompt) => prompt.id === id);

export const refresh = inTurns(async () => {
  const answer = await get(`prompts?known=${server.prompts.map(({ id }) => encodeURIComponent(id))}`);
  if (!answer) return;
  server.waiting = answer.waiting;
  server.prompts = answer.prompts.map((listed) => {
    const known = promptWith(listed.id);
    if (known?.running && !listed.running) known.update();
    return known ? Object.assign(known, { running: listed.running }) : new Prompt(listed);
  });
});

/** From the first call on, the copy follows the server. Until then the pack asks it for nothing. */
export function watchServer() {
  if (watchServer.started) return;
  watchServer.started = true;
  for (const event of ["status", "reconnecting", "reconnected"]) api.addEventListener(event, () => refresh());
  api.addEventListener("executed", ({ detail }) => detail.output?.json && promptWith(detail.prompt_id)?.update());
  api.addEventListener("oricache.run", ({ detail }) => {
    const prompt = promptWith(detail.prompt);
    if (prompt) prompt.update(detail.run);
    else refresh();
  });
  refresh();
}

export const post = (path, body) =>
  api.fetchApi(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/** Of a file as ComfyUI's history lists it. */
export const fileUrl = (file) => api.apiURL(`/view?${new URLSearchParams(file)}`);

export const previewUrl = (run, number) => api.apiURL(`/oricache/runs/${run.id}/preview/${number}`);

export const requestStop = (run) => post(`/oricache/runs/${run.id}/stop`, {}).catch(() => refresh());
