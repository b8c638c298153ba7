/** Two results under a wipe: the original on the left, and the sped-up one on the right. */
import { button, element } from "./element.js";
import { fileUrl } from "./server.js";

const SIDES = ["uncached", "cached"];
const WORDS = { uncached: "original", cached: "sped up" };
const MOST_DRIFT = 0.02; // seconds; under a frame
const MOST_CATCHING_UP = 0.25; // seconds; a larger drift takes a seek

const slider = (ariaLabel, properties) =>
  Object.assign(element("input", "oricache-slider"), { type: "range", step: "any", ariaLabel, ...properties });

/** Seeking stutters, so a small drift is made up by the silent player's speed. */
function keepInStep(lead, follower) {
  const drift = lead.currentTime - follower.currentTime;
  const far = Math.abs(drift) > (lead.paused ? 0.001 : MOST_CATCHING_UP);
  if (far && !follower.seeking) follower.currentTime = lead.currentTime;
  follower.playbackRate = far || Math.abs(drift) < MOST_DRIFT ? 1 : 1 + 2 * drift;
  lead.playbackRate = 1;
}

function playerControls(players, hasSound) {
  let heard = 1;
  const seek = slider("Position", { min: 0, max: 1, value: 0 });
  const play = button("Play", () => {
    const action = players[heard].paused ? "play" : "pause";
    for (const player of players) player[action]()?.catch(() => {}); // a pause may overtake a play
  });
  const sounds = SIDES.map((side, index) => button(`Hear ${WORDS[side]}`, () => hear(index)));
  function hear(index) {
    heard = index;
    for (const [side, player] of players.entries()) {
      player.muted = side !== heard;
      sounds[side].ariaPressed = String(side === heard);
    }
  }
  function follow() {
    const lead = players[heard];
    keepInStep(lead, players[1 - heard]);
    play.textContent = lead.paused ? "Play" : "Pause";
    seek.value = lead.currentTime / lead.duration || 0;
    if (lead.isConnected) requestAnimationFrame(follow);
  }
  seek.addEventListener("input", () => {
    for (const player of players) player.currentTime = seek.valueAsNumber * (player.duration || 0);
  });
  for (const player of players) player.loop = true;
  hear(heard);
  requestAnimationFrame(follow);
  return [play, seek, ...(hasSound ? sounds : [])];
}

function frame(media) {
  const labels = SIDES.map((side) => element("span", `oricache-side ${side}`, WORDS[side]));
  const divider = slider("Wipe", { min: 0, max: 100, value: 50 });
  const root = element("div", "oricache-wipe", ...media, ...labels, element("div", "oricache-divider"), divider);
  divider.addEventListener("input", () => root.style.setProperty("--wipe", `${divider.value}%`));
  return root;
}

/** The elements for one of the server's pairs, whose `kind` is "image", "video" or "audio". */
export function wipe(pair) {
  const still = pair.kind === "image";
  const media = SIDES.map((side) =>
    Object.assign(element(still ? "img" : pair.kind, side), { src: fileUrl(pair[side]) }),
  );
  const controls = element("div", "oricache-buttons", ...(still ? [] : playerControls(media, pair.sound)));
  if (pair.kind === "audio") return [controls, ...media];
  const view = element("div", "oricache-view", frame(media));
  view.style.setProperty("--shape", pair.size[0] / pair.size[1]);
  view.style.setProperty("--width", `${pair.size[0]}px`);
  const fit = button("Fit to the window", () => (fit.ariaPressed = String(view.classList.toggle("fitted"))));
  controls.append(fit);
  return [controls, view];
}
