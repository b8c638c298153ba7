/** Plays the finished sections from their filmstrips, a latent frame at each draw. */
import { assign, element } from "./element.js";

export const LATENTS_PER_SECOND = 7.5;
const SECTION_SECONDS = 1.2;
const ENDINGS = { stopping: " Stopping after this one.", kept: " Stopped and kept.", failed: " Did not finish." };

const seconds = (sections) => `${+(sections * SECTION_SECONDS).toFixed(1)} s`;
const counted = (sections) => `${sections} section${sections === 1 ? "" : "s"}`;

const write = (target, textContent) => assign(target, { textContent });

/** Rounds as the sampler does. */
function length(asked) {
  if (asked === null) return "";
  const sections = Math.max(1, Math.round(+(asked / SECTION_SECONDS).toFixed(6)));
  return `Makes ${seconds(sections)} in ${counted(sections)}.`;
}

function progress(video) {
  if (!video) return "Finished sections play here, as a rough preview.";
  const restored = video.clips.filter((clip) => clip.restored).length;
  const done = `${video.clips.length} of ${counted(video.sections)} done${restored ? `, ${restored} restored` : ""}.`;
  return done + (ENDINGS[video.status] ?? "");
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
  #playing = true;
  #video;
  root = element("div", "framepack-panel", this.#screen, element("div", "framepack-side", this.#length, this.#progress, this.#controls, this.#stop));

  constructor(stop) {
    this.#stop.title = "Ends the run after the current section, and passes on the video so far.";
    this.#stop.addEventListener("click", () => stop(this.#video));
    this.#play.addEventListener("click", () => (this.#playing = !this.#playing));
    this.#seek.addEventListener("input", () => (this.#playing = false));
    this.#seek.addEventListener("pointerdown", (event) => event.stopPropagation()); // or the node is dragged
  }

  /** `asked` is the seconds widget's value, or null if that input is wired. */
  draw(video, asked) {
    this.#video = video;
    write(this.#length, length(asked));
    write(this.#progress, progress(video));
    write(this.#play, this.#playing ? "Pause" : "Play");
    this.#stop.disabled = video?.status !== "running";
    this.#screen.hidden = this.#controls.hidden = !video?.clips.length;
    if (video?.clips.length) this.#drawFrame(video.clips);
  }

  #drawFrame(clips) {
    const { frames } = clips[0];
    this.#seek.max = clips.length * frames - 1;
    if (this.#playing) this.#seek.value = (this.#seek.valueAsNumber + 1) % (clips.length * frames);
    const [clip, frame] = [clips[Math.floor(this.#seek.valueAsNumber / frames)], this.#seek.valueAsNumber % frames];
    write(this.#time, `${((clip.place * frames + frame + 1) / LATENTS_PER_SECOND).toFixed(1)} s`);
    clip.image ??= Object.assign(document.createElement("img"), { src: clip.strip });
    if (!clip.image.naturalWidth) return;
    const height = clip.image.naturalHeight / frames;
    Object.assign(this.#screen, { width: clip.image.naturalWidth, height });
    this.#screen.getContext("2d").drawImage(clip.image, 0, -frame * height);
  }
}
