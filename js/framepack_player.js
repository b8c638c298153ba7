/** Plays a run's finished sections from their filmstrips, and stops the run on request. */
import { assign, element } from "./element.js";
import { redraw } from "./redraw.js";
import { previewUrl, requestStop } from "./server.js";

export const LATENT_SECONDS = 4 / 30;

const write = (target, textContent) => assign(target, { textContent });

function ending({ status, stop_requested, video }) {
  if (status === "running") return stop_requested ? " Stopping after this one." : "";
  if (status === "lost") return " ComfyUI is not answering.";
  if (status === "stopped") return " Did not finish.";
  return video.done < video.sections ? " Stopped and kept." : "";
}

function progress(run) {
  if (!run?.video.sections) return "Finished sections play here, as a rough preview.";
  const { done, sections } = run.video;
  const restored = run.restored.length ? `, ${run.restored.length} restored` : "";
  return `${done} of ${sections} section${sections === 1 ? "" : "s"} done${restored}.${ending(run)}`;
}

export class Player {
  #screen = element("canvas", "framepack-screen");
  #length = element("div", "framepack-length");
  #progress = element("div", "framepack-progress");
  #play = element("button", "framepack-play");
  #seek = Object.assign(element("input", "framepack-seek"), { type: "range", max: 0, value: 0, ariaLabel: "Preview position" });
  #time = element("span", "framepack-time");
  #stop = element("button", "framepack-stop", "Stop and keep");
  #controls = element("div", "framepack-controls", this.#play, this.#seek, this.#time);
  #strips = new Map(); // the run's images, by their place in playback order
  #chosen = null; // whether the artist wants it played
  #advancing = false;
  #run;
  root = element("div", "framepack-panel", this.#screen, element("div", "framepack-side", this.#length, this.#progress, this.#controls, this.#stop));

  constructor() {
    this.#stop.title = "Ends the run after the current section, and passes on the video so far.";
    this.#stop.addEventListener("click", () => requestStop(this.#run));
    this.#play.addEventListener("click", () => (this.#chosen = !this.#playing));
    this.#seek.addEventListener("input", () => {
      this.#chosen = false;
      this.#drawFrame();
    });
    this.#seek.addEventListener("pointerdown", (event) => event.stopPropagation()); // or the node is dragged
  }

  /** By itself, it plays only while the job runs. */
  get #playing() {
    return this.#chosen ?? this.#run?.status === "running";
  }

  draw(run, plannedLength) {
    if (run?.id !== this.#run?.id) [this.#strips, this.#chosen] = [new Map(), null];
    this.#run = run;
    write(this.#length, plannedLength);
    write(this.#progress, progress(run));
    write(this.#play, this.#playing ? "Pause" : "Play");
    assign(this.#stop, { disabled: run?.status !== "running" || run.stop_requested });

    const places = run?.previews ?? [];
    for (const place of places) {
      if (!this.#strips.has(place)) this.#strips.set(place, Object.assign(element("img", ""), { src: previewUrl(run, place), onload: redraw }));
    }
    assign(this.#screen, { hidden: !places.length });
    assign(this.#controls, { hidden: !places.length || run.video.frames < 2 });
    if (!places.length) return;
    assign(this.#seek, { max: String(run.video.frames - 1) });
    this.#drawFrame();
    if (this.#advancing || !this.#playing) return;
    setTimeout(() => this.#advance(), 1000 * LATENT_SECONDS);
    this.#advancing = true;
  }

  /** It goes on by itself only while it plays in the open graph. The next `draw` starts it again. */
  #advance() {
    this.#advancing = false;
    if (!this.#playing || !this.#run?.previews.length || !this.root.isConnected) return;
    this.#seek.value = (this.#seek.valueAsNumber + 1) % this.#run.video.frames;
    this.draw(this.#run, this.#length.textContent);
  }

  #drawFrame() {
    const [{ window, before }, position] = [this.#run.video, this.#seek.valueAsNumber];
    write(this.#time, `${((before + position) * LATENT_SECONDS).toFixed(1)} s`);
    const strip = this.#strips.get(this.#run.previews[Math.floor(position / window)]);
    if (!strip?.naturalWidth) return;
    const height = strip.naturalHeight / window;
    assign(this.#screen, { width: strip.naturalWidth, height });
    this.#screen.getContext("2d").drawImage(strip, 0, -(position % window) * height);
  }
}
