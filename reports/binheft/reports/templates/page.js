"use strict";
// What the tables and the explorer share. Names reach the page as text nodes only.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function button(label, action) {
  const made = element("button", "", label);
  made.type = "button";
  made.onclick = action;
  return made;
}

async function unpack(panel) {
  const text = atob(panel.querySelector("script").textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

const counted = new Intl.NumberFormat("en").format;
// Halves go to the even digit, as in the figures that Python wrote.
const rounded = [0, 1, 2].map((digits) => {
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return new Intl.NumberFormat("en", { ...options, roundingMode: "halfEven" }).format;
});
const signOf = (value, signed) => (value < 0 ? "-" : signed && value > 0 ? "+" : "");
const directionOf = (change) => (change > 0 ? "up" : change < 0 ? "down" : "");
const ascending = (a, b) => (a < b ? -1 : a > b ? 1 : 0);

function formatSize(size, signed) {
  let value = Math.abs(size);
  let power = 0;
  while (value >= 1023.5 && power < 4) [value, power] = [value / 1024, power + 1];
  const decimals = !power ? 0 : value < 9.995 ? 2 : value < 99.95 ? 1 : 0;
  return `${signOf(size, signed)}${rounded[decimals](value).replace(",", "")} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function formatShare(share, signed) {
  const percent = Math.abs(share) * 100;
  if (percent && percent < 0.005) return `${signOf(share, signed)}<0.01%`;
  return `${signOf(share, signed)}${rounded[percent && percent < 0.1 ? 2 : 1](percent)}%`;
}

// A test for text that holds what was typed, in any letter case.
function searchFor(typed) {
  const pattern = new RegExp(typed.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
  return (text) => pattern.test(text);
}

function onNewWidth(watched, action) {
  let width = watched.clientWidth;
  // In the next frame, as what is drawn may resize what is watched.
  new ResizeObserver(() => width !== (width = watched.clientWidth) && requestAnimationFrame(action)).observe(watched);
}

// Returns a function that starts paging through `count` rows; `draw(from, to)` shows some.
// Its `remark` says what was left out of them.
function pager(panel, pageRows, draw) {
  const bar = panel.querySelector(".pager");
  const table = panel.querySelector("table");
  const [range, , previous, next] = bar.children;
  let [from, count, remark] = [0, 0, ""];
  async function show(drawn) {
    const to = Math.min(count, from + pageRows);
    const shown = count ? `${counted(from + 1)}–${counted(to)} of ${counted(count)}` : "Nothing matches";
    range.textContent = shown + remark;
    previous.ariaDisabled = from === 0;
    next.ariaDisabled = to === count;
    previous.hidden = next.hidden = count <= pageRows;
    bar.hidden = count > 0 && count <= pageRows && !remark;
    if (!drawn) await draw(from, to);
    fit(table);
  }
  function turn(step) {
    if (from + step < 0 || from + step >= count) return;
    from += step;
    show();
  }
  previous.onclick = () => turn(-pageRows);
  next.onclick = () => turn(pageRows);
  onNewWidth(table.parentNode, () => fit(table));
  panel.addEventListener("toggle", () => fit(table), true);
  return (rows, options = {}) => {
    [from, count, remark] = [0, rows, options.remark ?? ""];
    show(options.drawn);
  };
}

// Returns a function that makes `state` a step of the browser's history, so that Back undoes it.
function undoable(panel, first, restore) {
  const key = [...document.querySelectorAll(".panel")].indexOf(panel);
  const states = [first];
  let current = 0;
  history.replaceState({ ...history.state, [key]: 0 }, "");
  addEventListener("popstate", (event) => {
    // A step from before the page was reloaded is not among the states.
    const step = states[event.state?.[key]] ? event.state[key] : 0;
    if (step !== current) restore(states[(current = step)]);
  });
  return (state) => {
    current = states.push(state) - 1;
    history.pushState({ ...history.state, [key]: current }, "");
    restore(state);
  };
}

document.getElementById("theme").onclick = () => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
};

document.addEventListener("keydown", (event) => {
  const search = document.querySelector(".explorer [type=search]") ?? document.querySelector("[type=search]");
  if (event.key === "/" && search && event.target.type !== "search") {
    event.preventDefault();
    search.focus();
  }
});
