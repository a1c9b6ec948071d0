// A treemap and a table over the same leaves, which zooming and searching narrow together.

const EXPLORER_PAGE_ROWS = 15;
const SMALLEST_TILE = 120; // square pixels; smaller ones are gathered into one
const MOST_TILES = 400; // in one box
const TITLE_HEIGHT = 24;
const STATE_COLOURS = ["down-fill", "series-1", "earlier", "series-3"];

async function explore(panel) {
  const { count, levels, measures, approximate, states } = await readLeaves(panel);
  const part = (selector) => panel.querySelector(selector);
  const [map, search, onlyChanged] = [".treemap", "[type=search]", ".changed input"].map(part);
  const last = levels.length - 1;
  const compared = measures[0].compared;
  const barred = compared ? "change" : "after";
  const everything = new Array(count).fill(0).map((_, leaf) => leaf);
  // Each step of the zoom: its leaves, and the level by which they are to be divided.
  let trail = [{ name: "All", leaves: everything, depth: 0 }];
  let measure = measures[0];
  let byChange = false;
  let grouping = last;
  let order = { key: compared ? "impact" : "after", sign: -1 };
  let found = null;
  let scope, tiles, rows;

  const nameOf = (leaf, depth) => levels[depth].names[levels[depth].codes[leaf]];

  const summed = (leaves, name, depth) => ({ name, leaves, depth, ...sums(leaves, measure, byChange) });

  function grouped(leaves, depth) {
    const { codes, names } = levels[depth];
    return Array.from(partition(leaves, codes), ([code, members]) => summed(members, names[code], depth + 1));
  }

  // The tiles inside a node. A level that would hardly divide it is passed over.
  function divided(node, box) {
    let depth = Math.min(node.depth, last);
    const children = () => grouped(node.leaves, depth).filter((child) => child.weight);
    let nodes = children();
    const whole = (child) => nodes.length === 1 || (node !== scope && child.weight > 0.95 * node.weight);
    for (; depth < last && nodes.some(whole); nodes = children()) depth++;
    const least = (node.weight * SMALLEST_TILE) / (box[2] * box[3]);
    nodes.sort((a, b) => b.weight - a.weight);
    const visible = nodes.findIndex((child) => child.weight < least);
    // When all are small, the largest still show, so that zooming into the rest gets somewhere.
    const kept = Math.min(MOST_TILES, visible < 0 ? nodes.length : visible || (node === scope ? MOST_TILES : 0));
    if (nodes.length <= kept + 1) return layOut(nodes, box);
    const small = nodes.splice(kept);
    const rest = summed(small.flatMap((child) => child.leaves), `${counted(small.length)} smaller`, depth);
    rest.gathered = true;
    if (!kept || rest.weight < node.weight / 8) return layOut([...nodes, rest], box);
    // One large tile at the end would squeeze the others into slivers, so it gets a side of its own.
    const axis = box[2] >= box[3] ? 0 : 1;
    const length = box[axis + 2] * (1 - rest.weight / node.weight);
    rest.box = box.with(axis, box[axis] + length).with(axis + 2, box[axis + 2] - length);
    return [...layOut(nodes, box.with(axis + 2, length)), rest];
  }

  // Only a leaf is marked: what is inferred is where it ends, which a section's sum does not mind.
  const markOf = (node) => (node.depth > last && node.leaves.some((leaf) => approximate[leaf]) ? "~" : "");
  const stateColour = (state) => `color-mix(in oklab, var(--${STATE_COLOURS[state % STATE_COLOURS.length]}) 62%, var(--card))`;

  function stateSizes(node) {
    const sizes = states.names.map(() => 0);
    for (const leaf of node.leaves) sizes[states.codes[leaf]] += measure.after[leaf];
    return sizes;
  }

  function figures(node) {
    const change = node.after - node.before;
    return markOf(node) + formatSize(change || node.after, change !== 0);
  }

  function percent({ before, after }) {
    if (before === after) return "";
    return !before ? "added" : !after ? "removed" : formatShare((after - before) / before, true);
  }

  function summary(node) {
    if (states) {
      const parts = stateSizes(node).map((size, state) => size && `${formatSize(size)} ${states.names[state].toLowerCase()}`);
      return [figures(node), ...parts.filter(Boolean)].join(" · ");
    }
    if (!compared) return `${figures(node)} · ${counted(node.after)} bytes`;
    if (node.after === node.before) return `${figures(node)}, unchanged`;
    return `${formatSize(node.before)} → ${formatSize(node.after)} · ${figures(node)} (${percent(node)})`;
  }

  function paint(node, hue) {
    if (states) {
      let sum = 0;
      const stops = stateSizes(node).map((size, state) => `${stateColour(state)} 0 ${((sum += size) / node.after) * 100}%`);
      return `linear-gradient(90deg, ${stops})`;
    }
    return compared ? paintOfChange(node) : `color-mix(in oklab, var(--series-${hue % 6}) var(--tint), var(--card))`;
  }

  function read(path) {
    const name = path.map((node) => node.name).join(" › ");
    const hint = "Click a tile to zoom in. Arrow keys move, Enter zooms in, Escape zooms out.";
    part(".readout").replaceChildren(element("b", "", summary(path.at(-1) ?? scope)), name || hint);
  }

  function tileFor(path, hue) {
    const node = path.at(-1);
    const outer = path.length === 1;
    const [, , width, height] = node.box;
    const tile = element(outer ? "button" : "span", outer ? "tile outer" : "tile");
    place(tile, node.box, outer && Math.min(width, height) > 24 ? 4 : 1);
    tile.classList.toggle("gathered", Boolean(node.gathered));
    tile.style.setProperty("--paint", paint(node, hue));
    if (width > 52 && height > 21) tile.append(element("b", "", node.name));
    if (outer && node.depth <= last && !node.gathered && width > 60 && height > 56) {
      tile.classList.add("group");
      tile.append(element("small", directionOf(node.after - node.before), figures(node)));
      const inner = divided(node, [3, TITLE_HEIGHT, width - 10, height - TITLE_HEIGHT - 7]);
      tile.append(...inner.map((child) => tileFor([node, child], hue)));
    } else if (width > 56 && height > 38) {
      tile.append(element("small", "", figures(node)));
    }
    const only = (action) => (event) => {
      event.stopPropagation();
      action();
    };
    tile.onpointerover = tile.onfocus = only(() => read(path));
    // A click on a single leaf opens the group that it is in, or else the leaf itself.
    tile.onclick = only(() => zoom(node.depth > last && !outer ? path.slice(0, 1) : path));
    if (outer) {
      tile.ariaLabel = `${node.name}: ${summary(node)}`;
      tile.tabIndex = node === tiles[0] ? 0 : -1;
      node.tile = tile;
    }
    return tile;
  }

  function drawMap() {
    const focused = map.contains(document.activeElement);
    tiles = scope.weight && map.clientWidth ? divided(scope, [0, 0, map.clientWidth, map.clientHeight]) : [];
    map.replaceChildren(...tiles.map((node, hue) => tileFor([node], hue)));
    if (!tiles.length) map.append(element("p", "hint", byChange ? "Nothing changed here." : "Nothing matches."));
    read([]);
    if (focused) tiles[0]?.tile.focus({ preventScroll: true });
  }

  const KEYS = {
    before: (row) => row.before,
    after: (row) => row.after,
    change: (row) => row.after - row.before,
    impact: (row) => Math.abs(row.after - row.before),
    percent: (row) => (row.before ? row.after / row.before : Number.MAX_VALUE),
  };

  function columns() {
    const parents = grouping === last ? levels.slice(0, last) : [];
    const named = [[levels[grouping].title, grouping], ...parents.map((level, depth) => [`Main ${level.title.toLowerCase()}`, depth])];
    const sized = compared
      ? [["Before", "before"], ["After", "after"], ["Change", "change"], ["%", "percent"]]
      : [[measure.title, "after"], ["Share", "percent"]];
    return [...named, ...sized];
  }

  function rowElement(row, longest) {
    const change = row.after - row.before;
    const cells = columns().map(([, key], index) => {
      if (typeof key === "number") {
        const name = nameOf(row.leaf, key);
        const cell = index ? element("td", "parent", name) : element("td", "name", element("div", "clamped", name));
        if (index) cell.title = row.parts > 1 ? `${name} holds the largest of its ${row.parts} parts` : name;
        return cell;
      }
      if (key === "percent") {
        const text = compared ? percent(row) : formatShare(row.after / scope.after);
        return element("td", `figure ${directionOf(change)}`, text);
      }
      const size = KEYS[key](row);
      const text = (size && grouping === last && row.approximate ? "~" : "") + formatSize(size, key === "change");
      const cell = element("td", `figure ${key === "change" ? directionOf(change) : ""}`, text);
      if (key === barred) {
        cell.append(element("i", "bar"));
        cell.lastChild.style.setProperty("--share", Math.abs(size) / (longest || 1));
      }
      return Object.assign(cell, { title: `${counted(size)} bytes` });
    });
    return element("tr", "", ...cells);
  }

  const restart = pager(panel, EXPLORER_PAGE_ROWS, (from, to) => {
    const barOf = KEYS[compared ? "impact" : "after"];
    const longest = rows.reduce((most, row) => Math.max(most, barOf(row)), 0);
    const keyOf = KEYS[!compared && order.key === "percent" ? "after" : order.key] ?? ((row) => nameOf(row.leaf, order.key));
    part("tbody").replaceChildren(...leading(rows, keyOf, order.sign, to).slice(from).map((row) => rowElement(row, longest)));
  });

  function drawTable() {
    const all = rowsBy(scope.leaves, levels[grouping], measure, approximate);
    // A name that is searched for is shown, changed or not.
    onlyChanged.disabled = Boolean(found);
    rows = compared && onlyChanged.checked && !found ? all.filter((row) => row.before !== row.after) : all;
    const headers = columns().map(([title, key], index) => {
      const textual = typeof key === "number";
      const sort = button(title, () => {
        order = { key, sign: order.key === key ? -order.sign : textual ? 1 : -1 };
        drawTable();
        part("thead tr").cells[index].firstChild.focus();
      });
      const header = element("th", textual ? "text" : "figure", sort);
      header.classList.toggle("barred", key === barred);
      if (order.key === key) header.ariaSort = order.sign > 0 ? "ascending" : "descending";
      return header;
    });
    part("thead tr").replaceChildren(...headers);
    const unchanged = all.length - rows.length;
    const remark = unchanged ? `. ${counted(unchanged)} unchanged are left out.` : "";
    restart(rows.length, { remark });
  }

  const view = () => [search.value.trim(), measure, byChange];
  const go = undoable(panel, trail, (steps) => {
    trail = steps;
    draw();
  });

  // Steps hold the leaves of their path, whatever is being searched for or measured.
  function zoom(path) {
    if (trail.at(-1).depth > last) return;
    const steps = [...trail];
    for (const { name, depth, leaves, gathered } of path) {
      const codes = levels[depth - 1]?.codes;
      if (gathered) steps.push({ name, depth, leaves, gatheredIn: view() });
      else steps.push({ name, depth, leaves: steps.at(-1).leaves.filter((leaf) => codes[leaf] === codes[leaves[0]]) });
    }
    go(steps);
  }

  function zoomOut(length) {
    if (length > 0 && length < trail.length) go(trail.slice(0, length));
  }

  function draw() {
    // Which tiles were too small to show depends on what was searched for and measured.
    const stale = trail.findIndex((step) => step.gatheredIn && step.gatheredIn.some((was, at) => was !== view()[at]));
    if (stale > 0) trail = trail.slice(0, stale);
    const { leaves, name, depth } = trail.at(-1);
    scope = summed(present(leaves, measure, found), name, depth);
    const crumbs = trail.map((step, index) =>
      button(step.name, () => {
        zoomOut(index + 1);
        part(".crumbs").lastChild.focus();
      }),
    );
    part(".crumbs").replaceChildren(...crumbs);
    drawMap();
    drawTable();
  }

  function offer(selector, labels, chosen, choose) {
    if (labels.length < 2) return;
    const press = (pressed) => buttons.forEach((each, index) => (each.ariaPressed = index === pressed));
    const buttons = labels.map((label, index) =>
      button(label, () => {
        press(index);
        choose(index);
        draw();
      }),
    );
    press(chosen);
    part(selector).append(...buttons);
  }

  offer(".measure", measures.map((each) => each.title), 0, (index) => (measure = measures[index]));
  offer(".area", compared ? ["Area: size", "Area: change"] : [], 0, (index) => (byChange = index === 1));
  offer(".grouping", levels.map((level) => level.title), last, (index) => {
    grouping = index;
    if (typeof order.key === "number") order.key = index;
  });
  part(".scale").hidden = part(".changed").hidden = !compared;
  onlyChanged.checked = measure.after.some((after, leaf) => after !== measure.before[leaf]);
  onlyChanged.onchange = drawTable;

  for (const [state, name] of states?.names.entries() ?? []) {
    part(".legend").append(element("span", "", name));
    part(".legend").lastChild.style.setProperty("--fill", stateColour(state));
  }

  let typing;
  search.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      const matches = searchFor(search.value);
      const hits = levels.map((level) => level.names.map(matches));
      found = search.value.trim() && everything.map((leaf) => levels.some((level, depth) => hits[depth][level.codes[leaf]]));
      draw();
    }, 120);
  };
  map.onpointerleave = () => read([]);
  map.onkeydown = (event) => {
    const from = tiles.find((node) => node.tile === event.target);
    const to = from && neighbour(tiles, from, event.key);
    if (to) {
      [from.tile.tabIndex, to.tile.tabIndex] = [-1, 0];
      to.tile.focus();
    } else if (event.key === "Escape" || event.key === "Backspace") zoomOut(trail.length - 1);
    else return;
    event.preventDefault();
  };

  draw();
  onNewWidth(map, drawMap);
  panel.dataset.ready = "";
}

document.querySelectorAll(".explorer").forEach(explore);
