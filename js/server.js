/** A copy of the open workflow's last results. It is fetched only for a panel on screen, and only after a change. */
import { api } from "../../scripts/api.js";
import { redraw } from "./redraw.js";

const NONE = { runs: [], elsewhere: [], without: {}, reports: {}, sheets: {}, notes: {}, total: null, running: false };

/** `state` is "loading", "known", "lost" if ComfyUI cannot be reached, or "failed" if it could not answer. */
let copy = { workflow: null };

export function resultsOf(workflow) {
  if (copy.workflow !== workflow) copy = { workflow, results: NONE, state: "loading", stale: true };
  if (copy.stale && !copy.held) load(copy);
  return { ...copy.results, state: copy.state };
}

async function load(into) {
  Object.assign(into, { stale: false, held: [] }); // the steps that arrive meanwhile are held
  const answer = await api.fetchApi(`/oricache/workflows/${encodeURIComponent(into.workflow)}`).catch(() => null);
  const results = answer?.ok && (await answer.json().catch(() => null));
  if (results) Object.assign(into, { results, state: "known" });
  else into.state = answer?.status <= 500 ? "failed" : "lost"; // a proxy answers for a server that is down
  for (const progress of into.held) merge(into, progress);
  into.held = null;
  redraw();
}

/** `progress` is what a run's latest step changed. */
function merge(into, progress) {
  const { runs, elsewhere } = into.results;
  const known = [...runs, ...elsewhere].filter(
    ({ id, steps }) => id === progress.id && steps.length >= progress.first_step,
  );
  for (const run of known.filter((one) => one.status === "running" && one.evaluations <= progress.evaluations)) {
    Object.assign(run, progress, { steps: run.steps.slice(0, progress.first_step).concat(progress.steps) });
  }
  into.stale ||= !known.length;
}

/** With no `progress`, anything may have changed. */
function update(progress) {
  if (!copy.workflow) return;
  if (!progress) copy.stale = true;
  else if (copy.held) copy.held.push(progress);
  else merge(copy, progress);
  redraw();
}

export function listenToServer() {
  for (const event of ["status", "reconnecting", "reconnected"]) api.addEventListener(event, () => update());
  api.addEventListener("oricache.run", ({ detail }) => update(detail.run));
}

export const post = (path, body) =>
  api.fetchApi(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/** Of a file as ComfyUI's history lists it. */
export const fileUrl = (file) => api.apiURL(`/view?${new URLSearchParams(file)}`);

export const previewUrl = (run, number) => api.apiURL(`/oricache/runs/${run.id}/preview/${number}`);

export const requestStop = (run) => post(`/oricache/runs/${run.id}/stop`, {}).catch(() => update());
