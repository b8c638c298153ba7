/** Finds room for a new node. */

const [GRID, MARGIN, TITLE] = [20, 25, 30];

function boxOf(node) {
  const [[x, y], [width, height]] = [node.pos, node.size];
  return [x, y - TITLE, x + width, y + (node.collapsed ? 0 : height)];
}

/** Of a group that holds the neighbour, only the title is in the way. Another would move or mute the newcomer. */
function groupBox({ pos: [x, y], size: [width, height] }, { pos }) {
  const holds = x <= pos[0] && pos[0] < x + width && y <= pos[1] && pos[1] < y + height;
  return [x, y, x + width, y + (holds ? TITLE - MARGIN : height)];
}

function obstacles(newcomer, neighbour) {
  const { nodes, inputNode, outputNode, groups } = newcomer.graph;
  const others = [...nodes, inputNode, outputNode].filter((node) => node && node !== newcomer);
  return [...others.map(boxOf), ...groups.map((group) => groupBox(group, neighbour))];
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
  const [width, height] = node.size;
  const [left, top] = [neighbour.pos[0] - width - 2 * MARGIN, neighbour.pos[1]];
  const taken = obstacles(node, neighbour);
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
