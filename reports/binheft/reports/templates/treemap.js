// The geometry and colours of a treemap.

// Gives each node, heaviest first, a `box` of [x, y, width, height] in proportion to its weight.
// A strip takes nodes for as long as that brings its worst tile nearer to a square.
function layOut(nodes, [x, y, width, height]) {
  let remaining = nodes.reduce((sum, node) => sum + node.weight, 0);
  for (let first = 0; first < nodes.length; ) {
    const side = Math.min(width, height);
    const scale = (width * height) / remaining;
    let end = first;
    let weight = 0;
    let [least, most, best] = [Infinity, 0, Infinity];
    for (; end < nodes.length; end++) {
      const added = nodes[end].weight;
      [least, most] = [Math.min(least, added), Math.max(most, added)];
      const square = (((weight + added) * scale) / side) ** 2;
      const worst = Math.max(square / (least * scale), (most * scale) / square);
      if (worst > best) break;
      [best, weight] = [worst, weight + added];
    }
    const thickness = (weight * scale) / side;
    const upright = width >= height;
    let along = 0;
    for (const node of nodes.slice(first, end)) {
      const length = (side * node.weight) / weight;
      node.box = upright ? [x, y + along, thickness, length] : [x + along, y, length, thickness];
      along += length;
    }
    if (upright) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
    [first, remaining] = [end, remaining - weight];
  }
  return nodes;
}

function paintOfChange({ before, after }) {
  if (before === after) return "var(--same)";
  const strength = 16 + 56 * Math.sqrt(Math.abs(after - before) / Math.max(before, after));
  return `color-mix(in oklab, var(--${directionOf(after - before)}-fill) ${strength.toFixed(0)}%, var(--same))`;
}

function place(tile, [x, y, width, height], gap) {
  Object.assign(tile.style, {
    left: `${Math.round(x) + gap / 2}px`,
    top: `${Math.round(y) + gap / 2}px`,
    width: `${Math.max(1, Math.round(x + width) - Math.round(x) - gap)}px`,
    height: `${Math.max(1, Math.round(y + height) - Math.round(y) - gap)}px`,
  });
}

// The tile that an arrow key leads to: the nearest one that lies wholly on that side.
function neighbour(nodes, from, key) {
  const axis = { ArrowLeft: 0, ArrowRight: 0, ArrowUp: 1, ArrowDown: 1 }[key];
  if (axis === undefined) return null;
  const forward = key === "ArrowRight" || key === "ArrowDown";
  const gapAlong = (a, b, on) => b[on] - a[on] - a[on + 2];
  let [nearest, shortest] = [from, Infinity];
  for (const node of nodes) {
    const ahead = forward ? gapAlong(from.box, node.box, axis) : gapAlong(node.box, from.box, axis);
    const aside = Math.max(-1, gapAlong(from.box, node.box, 1 - axis), gapAlong(node.box, from.box, 1 - axis));
    if (ahead > -0.01 && ahead + 4 * aside < shortest - 0.01) [nearest, shortest] = [node, ahead + 4 * aside];
  }
  return nearest;
}
