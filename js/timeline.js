/** Shows runs. An update redraws only the rows that it changes. */
import { assign, element, setChildren } from "./element.js";
import { isOutdated, nodeAt } from "./graph.js";
import { Row } from "./row.js";

const BARS = {
  tuned: {
    legend: "bars: forecast miss  ╌ reuse",
    describe: (share) => `Its forecast missed by ${share}% of what plain reuse would.`,
  },
  paper: { legend: "bars: score  ╌ threshold", describe: (share) => `The score is ${share}% of the threshold.` },
};

const note = (className) => element("div", `oricache-note ${className}`);
const write = (target, text) => assign(target, { textContent: text, hidden: !text });

class RunView {
  #sampler = note("oricache-sampler");
  #headline = element("div", "oricache-headline");
  #setup = note("oricache-setup");
  #outdated = element("div", "oricache-outdated");
  #body = element("div", "oricache-rows");
  #notes = note("oricache-notes");
  #rows = new Map(); // by section
  #layout;
  #steps;
  #head = element("div", "oricache-head", this.#sampler, this.#headline, this.#setup, this.#outdated);
  root = element("div", "oricache-run", this.#head, this.#body, this.#notes);

  /** Returns the row that is being sampled, if any. */
  draw(run, named, details) {
    const outdated = isOutdated(run);
    write(this.#sampler, named ? `${nodeAt(run.sampler)?.title ?? "Sampler"} #${run.sampler}` : "");
    write(this.#headline, run.headline);
    write(this.#setup, run.setup + (run.reused ? " · from an earlier run" : ""));
    write(this.#outdated, outdated ? "The settings have changed since this run." : "");
    write(this.#notes, [...run.notes, details ?? ""].join("\n").trim());
    this.root.classList.toggle("outdated", outdated);
    this.#layOut(run, named);
    if (this.#steps !== run.steps) this.#drawRows(run);
    return run.status === "running" ? (this.#rows.get(run.steps.at(-1)?.section)?.root ?? this.root) : null;
  }

  #layOut(run, named) {
    const [old, { playback }] = [this.#layout, run];
    this.#layout = { playback, named };
    if (
      old?.named === named &&
      (old.playback === playback || JSON.stringify(old.playback) === JSON.stringify(playback))
    )
      return;
    this.#steps = null;
    const order = run.playback.length
      ? run.playback
      : Array.from({ length: run.sections }, (_, section) => ({ section }));
    this.#rows.clear();
    const lines = order.flatMap(({ section, prompt }, place) => {
      const row = new Row(named || order.length > 1, BARS[run.settings.method].describe);
      this.#rows.set(section, row);
      const label = order.length > 1 ? [element("span", "oricache-section", `${place + 1}`)] : [];
      const line = element("div", "oricache-row", ...label, row.root);
      if (!prompt || prompt === order[place - 1]?.prompt) return [line];
      return [Object.assign(element("div", "oricache-prompt", prompt), { title: prompt }), line];
    });
    this.#body.replaceChildren(...lines);
  }

  #drawRows(run) {
    this.#steps = run.steps;
    const sections = new Map([...this.#rows.keys()].map((section) => [section, []]));
    for (const step of run.steps) sections.get(step.section)?.push(step);
    const expected = run.status === "finished" ? 1 : Math.round(run.expected / run.sections);
    const length = Math.max(1, expected, ...[...sections.values()].map((steps) => steps.length));
    for (const [section, row] of this.#rows) row.draw(sections.get(section), length);
  }
}

export class Timeline {
  #lead = element("div", "oricache-lead");
  #legend = note("oricache-legend");
  #views = new Map();
  #followed;
  root = element("div", "oricache-runs");

  /** `details` holds more text for each run. */
  draw(runs, lead, details = []) {
    const keyOf = (run) => [run.sampler, run.order, run.sections, run.settings.method].join();
    this.#views = new Map(runs.map((run) => [keyOf(run), this.#views.get(keyOf(run)) ?? new RunView()]));
    const active = runs
      .map((run, i) => this.#views.get(keyOf(run)).draw(run, runs.length > 1, details[i]))
      .find(Boolean);
    const legends = new Set(runs.map((run) => `■ computed  □ skipped  ${BARS[run.settings.method].legend}`));
    write(this.#lead, lead);
    write(this.#legend, [...legends].join("\n"));
    setChildren(this.root, [this.#lead, ...[...this.#views.values()].map((view) => view.root), this.#legend]);
    if (active && active !== this.#followed) this.#follow(active);
    this.#followed = active;
  }

  #follow(part) {
    const line = part.closest(".oricache-row, .oricache-run");
    this.root.scrollTop = line.offsetTop + line.offsetHeight + 24 - this.root.clientHeight;
  }
}
