/** Some packs broadcast a value to unwired inputs, and make those wires only while the editor's Run is under way. */
import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { nodeAt, places, sourceOf } from "./graph.js";
import { branch, linkInto, wire } from "./wiring.js";

const STAND_IN = "oricache_stand_in_link";

/** The prompt as Run would send it. It comes from a Run of no jobs, which queues nothing and moves no seed. */
export async function promptAsRun() {
  let made;
  const dispatch = api.dispatchCustomEvent;
  api.dispatchCustomEvent = (name, detail) => {
    if (name !== "promptQueueing" || detail.batchCount) return dispatch.call(api, name, detail);
    made = app.graphToPrompt().catch(() => null); // in place of the event, which would announce a job
    return true;
  };
  try {
    await app.queuePrompt(0, 0);
  } catch (error) {
    console.warn("OriCache could not look for broadcast wires.", error);
  } finally {
    delete api.dispatchCustomEvent;
    if (api.dispatchCustomEvent !== dispatch) api.dispatchCustomEvent = dispatch; // another pack's
  }
  return (await made)?.output ?? {};
}

/** Gives `prompt` the wires that only `asRun` has. Returns whether there were any. */
export function addBroadcastWires(prompt, asRun) {
  let added = false;
  for (const [id, { inputs }] of Object.entries(asRun).filter(([key]) => key in prompt)) {
    for (const [name, value] of Object.entries(inputs)) {
      if (!Array.isArray(value) || Array.isArray(prompt[id].inputs[name]) || !(value[0] in prompt)) continue;
      prompt[id].inputs[name] = value;
      added = true;
    }
  }
  return added;
}

/** For a patch node that the broadcast does not reach: a real wire from its source. Returns whether one can be made. */
export function wireToBroadcast(patch, { source, slot }) {
  const { graph } = patch;
  const senders = places().filter(({ node }) => node.graph === graph && !node.outputs?.length);
  const inputs = senders.flatMap((place) => (place.node.inputs ?? []).map((_, input) => [place, input]));
  const sent = inputs.find(([place, input]) => {
    const found = sourceOf(place, input);
    return found?.place?.id === source && found.slot === slot;
  });
  if (sent) branch(graph, linkInto(sent[0].node, sent[1]), [patch, 0]);
  else if (nodeAt(source)?.graph === graph) wire(graph, [nodeAt(source), slot], [patch, 0]);
  patch.properties[STAND_IN] = patch.inputs[0].link;
  return patch.inputs[0].link != null;
}

/** Without the patch node, the broadcast serves again, so this wire is not to be handed on. */
export const standsInForBroadcast = (patch) => patch.properties[STAND_IN] === patch.inputs[0].link;
