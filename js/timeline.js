import { element } from "./element.js";

const TALLEST_BAR = 1.5; // thresholds; style.css draws the dashed line to match

function column(step, number) {
  const state = step ? (step.computed ? "computed" : "skipped") : "waiting";
  const bar = element("div", "oricache-bar");
  const made = element("div", `oricache-step ${state}`, element("div", "oricache-score", bar), element("i", ""));
  if (step) {
    const level = step.threshold ? step.accumulated / step.threshold : 0;
    bar.style.height = `${100 * Math.min(level / TALLEST_BAR, 1)}%`;
    made.title = `Step ${number} ${state}${step.reason ? `: ${step.reason}` : ""}. Score ${Math.round(100 * level)}% of the threshold.`;
  }
  return made;
}

function rows(run) {
  const length = (run.status === "finished" ? run.evaluations : run.expected) / run.sections;
  return Array.from({ length: run.sections }, (_, section) => {
    const columns = Array.from({ length }, (_, index) => column(run.steps[section * length + index], index + 1));
    const label = run.sections > 1 ? [element("span", "oricache-section", `${section + 1}`)] : [];
    return element("div", "oricache-row", ...label, element("div", "oricache-steps", ...columns));
  });
}

function block(run, named) {
  const sampler = named ? [element("div", "oricache-sampler", `${run.title ?? "Sampler"} #${run.sampler}`)] : [];
  return element(
    "div",
    named || run.sections > 1 ? "oricache-run compact" : "oricache-run",
    ...sampler,
    element("div", "oricache-headline", run.headline),
    ...rows(run),
    ...run.notes.map((note) => element("div", "oricache-note", note)),
  );
}

/** The elements that show these runs of one node. */
export function timeline(runs) {
  if (!runs.length) return [element("div", "oricache-note", "Run the graph to see which steps are skipped.")];
  const legend = element("div", "oricache-note", "■ computed  □ skipped  bars: score  ╌ threshold");
  return [...runs.map((run) => block(run, runs.length > 1)), legend];
}
