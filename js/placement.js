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

/** The nearest value to `y`, in this direction, that lies in none of the spans. */
function past(spans, y, direction) {
  const span = spans.find(([from, to]) => from < y && y < to);
  return span ? past(spans, span[direction > 0 ? 1 : 0], direction) : y;
}

/** Moves `node` to the free spot nearest the left of `neighbour`. It tries columns ever further to each side. */
export function placeBefore(node, neighbour) {
  const [width, height] = node.size;
  const [left, top] = [neighbour.pos[0] - width - 2 * MARGIN, neighbour.pos[1]];
  const taken = obstacles(node, neighbour);
  let best = { distance: Infinity };
  for (let across = 0; across < best.distance; across += GRID) {
    for (const x of [left - across, left + across]) {
      const inColumn = taken.filter((box) => x - MARGIN < box[2] && box[0] < x + width + MARGIN);
      const spans = inColumn.map((box) => [box[1] - height - MARGIN, box[3] + TITLE + MARGIN]);
      for (const y of [past(spans, top, -1), past(spans, top, 1)]) {
        const distance = Math.hypot(across, y - top);
        if (distance < best.distance) best = { distance, pos: [x, y] };
      }
    }
  }
  node.pos = best.pos;
}
