/** Asks the server which of the open graph's nodes are samplers, and where each gets its model. */
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { isActive, sourceOf } from "./graph.js";
import { redraw } from "./redraw.js";
import { post } from "./server.js";

export const [PATCH, PIPE] = ["OriCachePatchModel", "OriCachePatchPipe"];
const LONGEST_VALUE = 200; // characters; no setting that the server reads is longer

export const isPatch = (node) => [PATCH, PIPE].includes(node?.type);

const isBrief = (value) => typeof value !== "object" && String(value).length <= LONGEST_VALUE;

function inputsOf(place, withValues) {
  const { inputs = [], widgets = [] } = place.node;
  const values = withValues ? widgets.filter(({ value }) => isBrief(value)) : [];
  const found = Object.fromEntries(values.map(({ name, value }) => [name, value]));
  for (const [slot, { name }] of inputs.entries()) {
    const source = sourceOf(place, slot, { asIfOn: !isActive(place) });
    if (source?.place) found[name] = [source.place.id, source.slot];
    else if (withValues && source && isBrief(source.widget.value)) found[name] = source.widget.value;
  }
  return found;
}

/**
 * These places in a prompt's form, with bypassed and muted ones wired as they would be when on.
 * ComfyUI's own `graphToPrompt` leaves those out, and has some widgets upload files.
 */
export function outline(places, withValues = false) {
  const real = places.filter(({ node }) => !node.isVirtualNode || !node.outputs?.length);
  const described = (place) => ({ class_type: String(place.node.type), inputs: inputsOf(place, withValues) });
  return Object.fromEntries(real.map((place) => [place.id, described(place)]));
}

export async function survey(prompt) {
  const answer = await post("/oricache/samplers", { prompt }).catch(() => null);
  if (answer?.ok) return answer.json();
  throw Error(answer?.status === 400 ? (await answer.json()).error.message : "ComfyUI cannot be reached.");
}

let last = {};

/** For the panels: the latest answer for this workflow, if there is one. They ask again when the wiring changes. */
export function lastSurvey(active) {
  const [workflow, prompt] = [app.rootGraph.id, outline(active)];
  if (last.workflow !== workflow) last = { workflow };
  const [into, asked] = [last, JSON.stringify(prompt)];
  if (into.asked !== asked) {
    into.asked = asked;
    const keep = (found) => {
      if (into.asked === asked) into.found = found;
      redraw();
    };
    survey(prompt).then(
      (found) => keep({ ...found, prompt }),
      () => {
        keep(undefined);
        api.addEventListener("reconnected", () => delete into.asked, { once: true });
      },
    );
  }
  return into.found;
}
