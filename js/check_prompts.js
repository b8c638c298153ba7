/** Makes Check's two prompts, and tells when an uncached run can serve again. */
import { widgetOf } from "./graph.js";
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

/** Gives a function that writes down all that the uncached result of one of this workflow's prompts depends on. */
export function uncachedKeys({ active, prompt }) {
  const queued = active.filter(({ id }) => id in prompt).sort((a, b) => a.id.localeCompare(b.id));
  const names = queued.map(({ id, node }) => {
    const { inputs } = prompt[id];
    return Object.keys(inputs).filter((name) => inputs[name] !== "" && matters(node, name));
  });
  return (graph, fingerprints = {}) =>
    JSON.stringify(
      queued.map(({ id }, i) => [
        id,
        graph[id]?.type,
        fingerprints[id],
        names[i].map((name) => [name, graph[id]?.inputs[name]]),
      ]),
    );
}
