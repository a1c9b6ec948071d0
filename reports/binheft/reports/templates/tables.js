// Searching, sorting and paging a report's tables. Their rows are unpacked on first use.

function enliven(panel) {
  const table = panel.querySelector("table");
  const search = panel.querySelector("[type=search]");
  const headers = [...table.tHead.rows[0].cells];
  let tree;
  let shown;
  let order = null;
  let unseen = 0;

  async function load() {
    const parents = [{ children: [] }];
    for (const [depth, total, folded, cells, html] of await (await unpack(panel)).json()) {
      const row = { total, folded, cells, html, children: [] };
      unseen += folded;
      parents.length = Math.min(parents.length, depth + 1);
      parents.at(-1).children.push(row);
      parents.push(row);
    }
    return parents[0].children;
  }

  function compare(a, b) {
    const [x, y] = [a.cells[order.column], b.cells[order.column]];
    const lacksValue = (cell) => typeof cell !== order.type;
    return a.total - b.total || !b.folded - !a.folded || lacksValue(x) - lacksValue(y) || ascending(x, y) * order.sign;
  }

  // A row that matches keeps its children, and one that does not stays for a child that does.
  function flatten(rows, matches, into) {
    for (const row of order ? [...rows].sort(compare) : rows) {
      const found = !matches || row.cells.some((cell) => typeof cell === "string" && matches(cell));
      const length = into.push(row.html);
      flatten(row.children, found ? null : matches, into);
      if (!found && into.length === length) into.pop();
    }
    return into;
  }

  async function select() {
    const rows = await (tree ??= load());
    shown = flatten(rows, search?.value ? searchFor(search.value) : null, []);
  }

  const restart = pager(panel, Number(table.dataset.page), async (from, to) => {
    if (!shown) await select();
    // This HTML was escaped when the report was written.
    table.tBodies[0].innerHTML = shown.slice(from, to).join("");
  });
  const elsewhere = panel.querySelector(".elsewhere");
  const explorer = document.querySelector(".explorer [type=search]");

  async function update() {
    await select();
    const partial = Boolean(search?.value && unseen);
    const remark = ` among the rows listed. ${counted(unseen)} more are added up as others; --top 0 lists them.`;
    elsewhere.hidden = !partial || !explorer;
    restart(shown.length, { remark: partial ? remark : "" });
  }

  elsewhere.onclick = () => {
    explorer.value = search.value;
    explorer.oninput();
    explorer.focus();
  };

  headers.forEach((header, column) => {
    header.firstElementChild.onclick = () => {
      const type = header.className === "text" ? "string" : "number";
      const first = type === "string" ? 1 : -1;
      if (order?.column !== column) order = { column, type, sign: first };
      else order = order.sign === first ? { column, type, sign: -first } : null;
      for (const other of headers) other.ariaSort = null;
      if (order) header.ariaSort = order.sign > 0 ? "ascending" : "descending";
      update();
    };
  });
  if (search) search.oninput = update;
  restart(Number(table.dataset.rows), { drawn: true });
}

document.querySelectorAll(".listing:has(table)").forEach(enliven);
