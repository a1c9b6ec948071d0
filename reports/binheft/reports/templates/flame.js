// A flame graph, with the outermost callers on top. A frame's width is its bytes.

const FRAME_HEIGHT = 20;
const NARROWEST_FRAME = 3;

function callTree(stacks) {
  const frame = (name, parent) => ({ name, parent, children: new Map(), after: 0, before: 0, weight: 0 });
  const root = frame("All");
  for (const [names, after, before] of stacks) {
    let node = root;
    for (const name of [null, ...names]) {
      if (name !== null) {
        if (!node.children.has(name)) node.children.set(name, frame(name, node));
        node = node.children.get(name);
      }
      node.after += after;
      node.before += before;
      node.weight += Math.max(after, before);
    }
  }
  return root;
}

async function ignite(panel) {
  const root = callTree(await (await unpack(panel)).json());
  const box = panel.querySelector(".frames");
  const compared = "compared" in box.dataset;
  let focus = root;

  function summary({ before, after }) {
    if (before === after) return `${formatSize(after)} · ${counted(after)} bytes`;
    return `${formatSize(before)} → ${formatSize(after)} · ${formatSize(after - before, true)}`;
  }

  function read(node) {
    const hint = "Each function stands above those that it calls. Click one to widen it and see its narrow frames.";
    panel.querySelector(".readout").replaceChildren(element("b", "", summary(node ?? focus)), node?.name ?? hint);
  }

  function draw() {
    const focused = box.contains(document.activeElement);
    const scale = box.clientWidth / focus.weight;
    const callers = [];
    for (let node = focus.parent; node; node = node.parent) callers.unshift(node);
    const placed = [...callers, focus].map((node, row) => ({ node, row, x: 0, width: box.clientWidth }));
    for (let at = callers.length; at < placed.length; at++) {
      let { node, row, x } = placed[at];
      for (const child of [...node.children.values()].sort((a, b) => b.weight - a.weight)) {
        const width = child.weight * scale;
        if (width >= NARROWEST_FRAME) placed.push({ node: child, row: row + 1, x, width });
        x += width;
      }
    }
    const tiles = placed.map(({ node, row, x, width }) => {
      const tile = element("button", "tile", ...(width > 30 ? [element("b", "", node.name)] : []));
      Object.assign(tile.style, { left: `${x}px`, top: `${row * FRAME_HEIGHT}px`, width: `${width}px` });
      const hue = `color-mix(in oklab, var(--series-0) ${24 + (node.name.length % 5) * 6}%, var(--card))`;
      tile.style.setProperty("--paint", compared ? paintOfChange(node) : hue);
      tile.ariaLabel = `${node.name}: ${summary(node)}`;
      tile.onpointerover = tile.onfocus = () => read(node);
      tile.onclick = () => node !== focus && go(node);
      return tile;
    });
    box.replaceChildren(...tiles);
    box.style.height = `${(placed.at(-1).row + 1) * FRAME_HEIGHT}px`;
    read();
    if (focused) tiles[callers.length].focus({ preventScroll: true });
  }

  const go = undoable(panel, root, (node) => {
    focus = node;
    draw();
  });
  box.onpointerleave = () => read();
  box.onkeydown = (event) => event.key === "Escape" && focus.parent && go(focus.parent);
  draw();
  onNewWidth(box, draw);
  panel.dataset.ready = "";
}

document.querySelectorAll(".flames").forEach(ignite);
