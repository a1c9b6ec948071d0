// The explorer's columns, and the loops over them. A leaf is a row number.

// The layout is that of html_data.packed_leaves.
async function readLeaves(panel) {
  const buffer = await (await unpack(panel)).arrayBuffer();
  let at = 8;
  function take(Type, length) {
    const column = new Type(buffer, at, length);
    at += column.byteLength;
    return column;
  }
  const text = (length) => new TextDecoder().decode(take(Uint8Array, length));
  const { count, levels, measures, states } = JSON.parse(text(new DataView(buffer).getUint32(0, true)));
  for (const measure of measures) {
    measure.after = take(Float64Array, count);
    measure.before = measure.compared ? take(Float64Array, count) : measure.after;
  }
  const approximate = take(Int32Array, count);
  if (states) states.codes = take(Int32Array, count);
  for (const level of levels) level.codes = take(Int32Array, count);
  for (const level of levels) level.names = text(level.bytes).split("\n");
  return { count, levels, measures, approximate, states };
}

// The leaves that have bytes by this measure, and that the search found if there is one.
function present(leaves, { before, after }, found) {
  return leaves.filter((leaf) => (before[leaf] > 0 || after[leaf] > 0) && (!found || found[leaf]));
}

// `weight` is a tile's area. A leaf that shrank keeps its old area, so that it can be seen.
function sums(leaves, measure, byChange) {
  let before = 0;
  let after = 0;
  let weight = 0;
  for (let at = 0; at < leaves.length; at++) {
    const old = measure.before[leaves[at]];
    const now = measure.after[leaves[at]];
    before += old;
    after += now;
    weight += byChange ? Math.abs(now - old) : Math.max(old, now);
  }
  return { before, after, weight };
}

function partition(leaves, codes) {
  const groups = new Map();
  for (let at = 0; at < leaves.length; at++) {
    const group = groups.get(codes[leaves[at]]);
    if (group) group.push(leaves[at]);
    else groups.set(codes[leaves[at]], [leaves[at]]);
  }
  return groups;
}

// One row for each code. `leaf` is its largest, and `parts` counts them.
function rowsBy(leaves, { codes, names }, { before, after }, approximate) {
  const byCode = new Array(names.length);
  const rows = [];
  const weight = (leaf) => Math.max(before[leaf], after[leaf]);
  for (const leaf of leaves) {
    let row = byCode[codes[leaf]];
    if (!row) rows.push((row = byCode[codes[leaf]] = { leaf, parts: 0, before: 0, after: 0, approximate: 0 }));
    if (weight(leaf) > weight(row.leaf)) row.leaf = leaf;
    row.parts++;
    row.before += before[leaf];
    row.after += after[leaf];
    row.approximate |= approximate[leaf];
  }
  return rows;
}

// The first `count` rows in order. A page needs few of them, and sorting all would be slow.
function leading(rows, keyOf, sign, count) {
  const compare = (a, b) => ascending(keyOf(a), keyOf(b)) * sign;
  let kept = [];
  let worst;
  for (const row of rows) {
    if (worst && compare(row, worst) >= 0) continue;
    if (kept.push(row) < 2 * count) continue;
    kept = kept.sort(compare).slice(0, count);
    worst = kept.at(-1);
  }
  return kept.sort(compare).slice(0, count);
}
