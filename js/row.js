/** One row of a timeline: a few SVG paths, a unit wide for each step, however many steps there are. */

const TALLEST_BAR = 1.5; // times the dashed line's height
const MOST_BOXES = 60; // beyond this an outline would fill a box, so skipped steps become a low line
const MOST_COLUMNS = 150; // beyond this, steps share a column, which is filled as high as their computed share

function svg(tag, className) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  made.setAttribute("class", className);
  return made;
}

export class Row {
  root = svg("svg", "oricache-steps");
  #paths = Object.fromEntries(
    ["bars", "waiting", "skipped", "computed", "line"].map((name) => [name, svg("path", name)]),
  );
  #steps = [];
  #drawn = [];
  #length = 1;

  /** `describe` words a step's bar. */
  constructor(compact, describe) {
    this.bars = compact ? 12 : 36;
    this.height = this.bars + 12;
    this.root.style.height = `${this.height}px`;
    this.root.setAttribute("preserveAspectRatio", "none");
    this.root.append(...Object.values(this.#paths));
    this.root.addEventListener("pointermove", ({ clientX }) => {
      const { left, width } = this.root.getBoundingClientRect();
      const index = Math.floor(((clientX - left) / width) * this.#length);
      const step = this.#steps[index];
      const bar = step?.bar == null ? "" : ` ${describe(Math.round(100 * step.bar))}`;
      const what = step?.computed ? `computed: ${step.reason}` : "skipped";
      this.root.parentElement.title = step ? `Step ${index + 1} ${what}.${bar}` : "Not sampled in this run.";
    });
  }

  draw(steps, length) {
    const state = [length, ...steps.slice(-2)]; // an update always replaces the last step
    if (state.length === this.#drawn.length && state.every((part, i) => part === this.#drawn[i])) return;
    [this.#drawn, this.#steps, this.#length] = [state, steps, length];

    const boxed = length <= MOST_BOXES;
    const gap = boxed ? Math.min(0.12, length / 200) : 0;
    const [top, bottom] = [this.bars + 2, this.height - 1];
    const box = (from, to, y0, y1) => `M${from + gap} ${y0}H${to - gap}V${y1}H${from + gap}Z`;
    const paths = { bars: "", skipped: "", computed: "" };
    const shared = Math.ceil(length / MOST_COLUMNS);
    for (let from = 0; from < steps.length; from += shared) {
      const column = steps.slice(from, from + shared);
      const to = from + column.length;
      const share = column.filter((step) => step.computed).length / column.length;
      const bar = Math.max(...column.map((step) => step.bar ?? -1));
      if (bar >= 0) paths.bars += box(from, to, this.bars * (1 - Math.min(bar / TALLEST_BAR, 1)), this.bars);
      if (share) paths.computed += box(from, to, bottom - Math.max(share * (bottom - top), 2), bottom);
      else paths.skipped += boxed ? box(from, to, top, bottom) : `M${from} ${bottom}H${to}`;
    }
    paths.waiting = `M${steps.length} ${bottom}H${length}`;
    paths.line = steps.length ? `M0 ${this.bars * (1 - 1 / TALLEST_BAR)}H${length}` : "";
    this.root.setAttribute("viewBox", `0 0 ${length} ${this.height}`);
    for (const [name, path] of Object.entries(paths)) this.#paths[name].setAttribute("d", path);
  }
}
