/** Finds room for a new node. */

const [GRID, MARGIN, TITLE] = [20, 25, 30];
const VUE_EXTRA = 90; // the Vue renderer draws a node taller than the classic one measures it

function boxOf(node) {
  const [[x, y], [width, height]] = [node.pos, node.size];
  return [x, y - TITLE, x + width, y + (node.collapsed ? 0 : height)];
}

function obstacles(graph, newcomer) {
  const nodes = [...graph.nodes, graph.inputNode, graph.outputNode].filter((node) => node && node !== newcomer);
  const groupTitles = graph.groups.map(({ pos: [x, y], size }) => [x, y, x + size[0], y + TITLE - MARGIN]);
  return [...nodes.map(boxOf), ...groupTitles];
}

/** The points of a grid at `ring` steps from its centre. */
function* around(ring) {
  for (let step = -ring; step <= ring; step++) {
    yield* [
      [-ring, step],
      [step, -ring],
      [step, ring],
      [ring, step],
    ];
  }
}

/** Moves `node` to the free spot nearest the left of `neighbour`. */
export function placeBefore(node, neighbour) {
  const [width, height] = [node.size[0], node.size[1] + (LiteGraph.vueNodesMode ? VUE_EXTRA : 0)];
  const [left, top] = [neighbour.pos[0] - width - 2 * MARGIN, neighbour.pos[1]];
  const taken = obstacles(node.graph, node);
  const isFree = (x, y) =>
    !taken.some(
      ([x0, y0, x1, y1]) =>
        x - MARGIN < x1 && x0 < x + width + MARGIN && y - TITLE - MARGIN < y1 && y0 < y + height + MARGIN,
    );
  for (let ring = 0; ; ring++) {
    const free = [...around(ring)].filter(([across, down]) => isFree(left + GRID * across, top + GRID * down));
    if (!free.length) continue;
    const [across, down] = free.reduce((a, b) => (Math.hypot(...b) < Math.hypot(...a) ? b : a));
    node.pos = [left + GRID * across, top + GRID * down];
    return;
  }
}
