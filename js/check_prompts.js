/** Makes Check's two prompts, and tells when an uncached run can serve again. */
import { sourceOf, widgetOf } from "./graph.js";
import { CACHES, isCache } from "./presets.js";

/** Sets widgets in a prompt and in the workflow that goes with it, so that a saved picture reopens as what made it. */
export function withSettings({ output, workflow }, caches, settingsOf) {
  const copy = JSON.parse(JSON.stringify({ output, workflow }));
  for (const { id, node, outer } of caches) {
    const graph = outer ? copy.workflow.definitions.subgraphs.find((one) => one.id === node.graph.id) : copy.workflow;
    const saved = graph.nodes.find((one) => String(one.id) === String(node.id));
    for (const [name, value] of Object.entries(settingsOf(node))) {
      copy.output[id].inputs[name] = saved.widgets_values[node.widgets.indexOf(widgetOf(node, name))] = value;
      if (saved.widgets_values_named) saved.widgets_values_named[name] = value;
    }
  }
  return copy;
}

/** Whether the uncached result depends on this input. A cache's setting does not, nor does a widget for display. */
function matters(node, name) {
  if (isCache(node)) return !(name in CACHES[node.type].presets.balanced || ["calibrate", "profile"].includes(name));
  return !node.constructor.nodeData?.output_node || node.inputs.some((input) => input.name === name);
}

/** A text with {a|b} wildcards is sent differently each time, so this gives it as it was typed. */
function asTyped(place, name, sent) {
  const { value } = sourceOf(place, place.node.findInputSlot(name))?.widget ?? widgetOf(place.node, name) ?? {};
  return typeof sent === "string" && typeof value === "string" && value.includes("{") ? value : sent;
}

/**
 * Writes down all that the uncached result of `output` depends on. `key` is for that prompt as the artist set it,
 * and `keyOf` for any that was queued from it.
 */
export function uncachedKeys(active, output) {
  const queued = active.filter(({ id }) => id in output).sort((a, b) => a.id.localeCompare(b.id));
  const names = queued.map(({ id, node }) => {
    const { inputs } = output[id];
    return Object.keys(inputs).filter((name) => inputs[name] !== "" && matters(node, name));
  });
  const written = (graph, fingerprints, read) =>
    JSON.stringify(
      queued.map((place, i) => [
        place.id,
        graph[place.id]?.class_type,
        fingerprints[place.id],
        names[i].map((name) => [name, read(place, name, graph[place.id]?.inputs[name])]),
      ]),
    );
  return {
    key: written(output, {}, asTyped),
    keyOf: (graph, fingerprints = {}) => written(graph, fingerprints, (place, name, sent) => sent),
  };
}
