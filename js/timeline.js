/** Shows runs. An update redraws only the rows that it changes. */
import { isOriginal } from "./check.js";
import { assign, element, note, scrollingBox, sentenceByLine, setChildren, write } from "./element.js";
import { nameOf } from "./graph.js";
import { Row } from "./row.js";

const BARS = {
  tuned: (share) => `Its prediction missed by ${share}% of what repeating the last step would.`,
  paper: (share) => `The change is ${share}% of the threshold.`,
};

/** `time` is in seconds since 1970. */
export function lastRunAt(time, words = "Last run") {
  const date = new Date(1000 * time);
  const day = date.toDateString() === new Date().toDateString() ? "" : ` on ${date.toLocaleDateString()}`;
  return `${words}${day} at ${date.toLocaleTimeString()}`;
}

function setup(run) {
  const when = lastRunAt(run.started, ["running", "lost"].includes(run.status) ? "Started" : "Last run");
  return [when, run.setup, run.model, run.reused && "reused since"].filter(Boolean).join(" · ");
}

function caveat(run) {
  if (run.status === "lost") return "This run may have ended.";
  return isOriginal(run.prompt) ? "This is Check's run of the original." : "";
}

class RunView {
  #sampler = note("oricache-sampler");
  #headline = element("div", "oricache-headline");
  #setup = note("oricache-setup");
  #caveat = element("div", "oricache-warning oricache-caveat");
  #notes = element("div", "oricache-warning oricache-notes");
  #body = element("div", "oricache-rows");
  #details = note("oricache-details");
  #rows = new Map(); // by section
  #layout;
  #steps;
  #head = element("div", "oricache-head", this.#sampler, this.#setup, this.#headline, this.#caveat, this.#notes);
  root = element("div", "oricache-run", this.#head, this.#body, this.#details);

  /** Returns the row that is being sampled, if any. */
  draw(run, named, detailed) {
    write(this.#sampler, named ? (run.name ?? nameOf(run.sampler)) : "");
    write(this.#headline, run.status === "lost" ? "The connection was lost" : sentenceByLine(run.headline));
    write(this.#caveat, caveat(run));
    write(this.#notes, run.notes.join("\n"));
    write(this.#setup, setup(run));
    write(this.#details, detailed ? run.details : "");
    this.#body.hidden = run.computed === null;
    this.#layOut(run, named);
    if (this.#steps !== run.steps) this.#drawRows(run);
    return run.status === "running" ? (this.#rows.get(run.steps.at(-1)?.section)?.root ?? this.root) : null;
  }

  #layOut(run, named) {
    const layout = JSON.stringify([named, run.playback, run.restored]);
    if (layout === this.#layout) return;
    this.#layout = layout;
    this.#steps = null;
    const order = run.playback.length
      ? run.playback
      : Array.from({ length: run.sections }, (_, section) => ({ section }));
    this.#rows.clear();
    const lines = order.flatMap(({ section, prompt }, place) => {
      const row = new Row(named || order.length > 1, BARS[run.settings.method]);
      this.#rows.set(section, row);
      const label = order.length > 1 ? [element("span", "oricache-section", `${place + 1}`)] : [];
      const steps = run.restored?.includes(section) ? element("span", "oricache-note", "restored") : row.root;
      const line = element("div", "oricache-row", ...label, steps);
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
  #warning = element("div", "oricache-warning oricache-wiring");
  #lead = element("div", "oricache-lead");
  #bars = element("div", "");
  #legend = note("oricache-legend");
  #views = new Map();
  #followed;

  constructor(height) {
    this.height = height;
    this.root = scrollingBox(height);
    const key = (kind) => [element("span", `oricache-key ${kind}`), `${kind} step`];
    this.#legend.append(...key("computed"), ...key("skipped"), this.#bars);
  }

  /** As a part of a panel. `content(workflow)` gives what `#draw` takes. */
  asPart(content) {
    return { root: this.root, height: this.height, draw: (workflow) => this.#draw(content(workflow), workflow.trouble) };
  }

  #draw({ runs, lead, warnings = [], detailed = false, named = runs.length > 1 }, trouble) {
    const keyOf = (run) => [run.sampler, run.id, run.sections].join();
    this.#views = new Map(runs.map((run) => [keyOf(run), this.#views.get(keyOf(run)) ?? new RunView()]));
    const active = runs.map((run) => this.#views.get(keyOf(run)).draw(run, named, detailed)).find(Boolean);
    const legends = new Set(runs.filter((run) => run.computed !== null).map((run) => run.legend));
    write(this.#warning, [trouble, ...warnings].filter(Boolean).join("\n"));
    write(this.#lead, lead);
    write(this.#bars, [...legends].join("\n"));
    assign(this.#legend, { hidden: !legends.size });
    const views = [...this.#views.values()].map((view) => view.root);
    setChildren(this.root, [this.#warning, this.#lead, ...views, this.#legend]);
    if (active && active !== this.#followed) this.#follow(active);
    this.#followed = active;
  }

  #follow(part) {
    const line = part.closest(".oricache-row, .oricache-run");
    this.root.scrollTop = line.offsetTop + line.offsetHeight + 24 - this.root.clientHeight;
  }
}
