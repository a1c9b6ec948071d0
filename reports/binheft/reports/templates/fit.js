// Fitting tables, and the long names in them, to the width of the page.

const NAME_LINES = 2;
const CHARACTER_WIDTH = 7.3; // of the names' font

// Leaves out a C++ name's arguments, the innermost first, and then its outer scopes or its middle.
function abbreviated(name, length) {
  for (let deepest = 3; deepest > 0 && name.length > length; deepest--) {
    let depth = 0;
    name = name.replace(/\(anonymous namespace\)| \([^(]*\)$|operator(?:<<?|>>?|\(\))|->|\(\)|<>|[^]/g, (token) => {
      if (token === ">" || token === ")") depth -= depth > 0;
      const hidden = depth >= deepest;
      if (token === "<" || token === "(") return ++depth === deepest ? `${token}…` : hidden ? "" : token;
      return hidden ? "" : token;
    });
  }
  if (name.length <= length) return name;
  const scopes = Array.from(name.matchAll(/::/g), (found) => found.index);
  if (scopes.length) name = `…${name.slice(scopes.find((at) => name.length - at < length) ?? scopes.at(-1))}`;
  const tail = Math.floor(length / 3);
  return name.length > length ? `${name.slice(0, length - tail - 1)}…${name.slice(-tail)}` : name;
}

// Names that would look alike show the words in which they differ.
function toldApart(names, length) {
  const labels = names.map((name) => abbreviated(name, length));
  return names.map((name, index) => {
    const alike = names.filter((other, at) => labels[at] === labels[index] && other !== name);
    const forkFrom = (other) => [...`${name}\n`].findIndex((character, at) => character !== other[at]);
    const forks = [...new Set(alike.map(forkFrom))].sort(ascending);
    if (!forks.length) return labels[index];
    const head = abbreviated(name, Math.floor(length / 2));
    const room = Math.max(4, Math.floor((length - head.length - 1) / forks.length) - 1);
    const wordAt = (fork) => fork - name.slice(Math.max(0, fork - room / 2), fork).split(/\W/).at(-1).length;
    return `${head} ${forks.map((fork) => `…${name.substr(wordAt(fork), room)}`).join("")}`;
  });
}

function fit(table) {
  if (!table.offsetWidth) return;
  const titles = Array.from(table.tHead.rows[0].cells, (header) => header.textContent);
  for (const row of table.tBodies[0].rows) {
    for (const cell of row.cells) cell.dataset.title = titles[cell.cellIndex].replace(/^(%|Percent)$/, "");
    row.style.cssText = row.querySelector("td[style]")?.style.cssText ?? "";
  }
  const names = [...table.querySelectorAll(".clamped")];
  for (const name of names) name.textContent = name.dataset.whole ??= name.textContent;
  table.classList.remove("stacked");
  const { clientWidth, scrollWidth } = table.parentNode;
  const isCut = (name) => name.scrollHeight > name.clientHeight + 1;
  const crowded = clientWidth < 480 && titles.length > (names.some(isCut) ? 2 : 4);
  table.classList.toggle("stacked", scrollWidth > clientWidth || crowded);
  const cut = names.filter(isCut);
  const width = Math.min(...cut.map((name) => name.clientWidth));
  const labels = toldApart(cut.map((name) => name.dataset.whole), Math.floor(width / CHARACTER_WIDTH - 1) * NAME_LINES);
  cut.forEach((name, index) => {
    Object.assign(name, { title: name.dataset.whole, tabIndex: 0 });
    // Prose is read from its start.
    if (!name.matches(".prose")) name.textContent = labels[index];
  });
}

function toggleWhole({ target }) {
  if (target.dataset?.whole === undefined || String(getSelection())) return;
  const opened = target.classList.toggle("opened");
  if (opened) target.dataset.label = target.textContent;
  target.textContent = target.dataset[opened ? "whole" : "label"];
}

document.addEventListener("click", toggleWhole);
document.addEventListener("keydown", (event) => event.key === "Enter" && toggleWhole(event));
