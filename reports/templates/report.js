// Adds filters, keys, copying and a theme switch to a page that is already complete.

/** How many matching cells a filter unfolds. Laying out more would make typing lag. */
const UNFOLDED_MATCHES = 20;

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} within
 * @returns {T[]}
 */
function all(selector, type, within = document) {
  return [...within.querySelectorAll(selector)].flatMap((found) => (found instanceof type ? [found] : []));
}

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
function one(selector, type) {
  const element = document.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${selector}`);
}

const root = document.documentElement;
const search = one("#search", HTMLInputElement);
const chips = all(".chip", HTMLButtonElement);
const cells = all(".cell", HTMLDetailsElement);
const squares = new Map(all("#grid a", HTMLAnchorElement).map((link) => [link.hash.slice(1), link]));
const openAtFirst = new Set(all(".cell[open], .skips[open]", HTMLDetailsElement));

function applyFilters() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const pressed = chips.filter((chip) => chip.ariaPressed === "true");
  const outcomes = new Set(pressed.map((chip) => chip.dataset.outcome));
  const filtering = words.length > 0 || outcomes.size > 0;
  let shownCells = 0;
  let shownCases = 0;
  for (const cell of cells) {
    let matches = 0;
    for (const item of all("[data-outcome]", HTMLElement, cell)) {
      const text = words.length > 0 ? `${cell.dataset.name} ${item.textContent}`.toLowerCase() : "";
      const wanted = outcomes.size === 0 || outcomes.has(item.dataset.outcome);
      item.hidden = !(wanted && words.every((word) => text.includes(word)));
      if (item.hidden) continue;
      matches += 1;
      if (item instanceof HTMLTableRowElement) shownCases += Number(item.dataset.cases ?? 1);
    }
    for (const skips of all(".skips", HTMLDetailsElement, cell)) {
      skips.hidden = filtering && !skips.querySelector("tr:not([hidden])");
      skips.open = filtering || openAtFirst.has(skips);
    }
    cell.hidden = filtering && matches === 0;
    if (!cell.hidden) shownCells += 1;
    cell.open = filtering ? !cell.hidden && shownCells <= UNFOLDED_MATCHES : openAtFirst.has(cell);
    squares.get(cell.id)?.classList.toggle("dimmed", cell.hidden);
  }
  for (const overview of all("#causes, #baseline", HTMLElement)) overview.hidden = filtering;
  one("#nothing", HTMLElement).hidden = !filtering || shownCells > 0;
  const shown = `${counted(shownCases, "case")} in ${counted(shownCells, "cell")}`;
  one("#shown", HTMLOutputElement).value = filtering ? shown : "";
}

/**
 * @param {number} number
 * @param {string} noun
 */
function counted(number, noun) {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}

function clearFilters() {
  search.value = "";
  for (const chip of chips) chip.ariaPressed = "false";
  applyFilters();
}

/** @param {HTMLDetailsElement | undefined} cell */
function focusCell(cell) {
  cell?.querySelector("summary")?.focus({ preventScroll: true });
  cell?.scrollIntoView({ block: "start" });
}

/** @param {string} hash */
function reveal(hash) {
  const cell = cells.find(({ id }) => `#${id}` === hash);
  if (!cell) return;
  if (cell.hidden) clearFilters();
  cell.open = true;
  focusCell(cell);
}

/** @param {number} step */
function stepCell(step) {
  const shown = cells.filter((cell) => !cell.hidden);
  const current = shown.findIndex((cell) => cell.contains(document.activeElement));
  focusCell(shown[current < 0 ? 0 : current + step]);
}

/**
 * Moves to the nearest square in a direction. The grid is one stop for the Tab key.
 * @param {number} down
 * @param {number} right
 * @returns {boolean} Whether the focus was in the grid.
 */
function stepSquare(down, right) {
  const from = document.activeElement;
  const square = from?.closest("#grid td");
  const row = square?.closest("tr");
  if (!(from instanceof HTMLElement && square instanceof HTMLTableCellElement && row)) return false;
  const rows = one("#grid", HTMLTableElement).rows;
  for (let distance = 1; ; distance += 1) {
    const next = rows[row.rowIndex + down * distance]?.cells[square.cellIndex + right * distance];
    const link = next?.querySelector("a");
    if (link) {
      from.tabIndex = -1;
      link.tabIndex = 0;
      link.focus();
    }
    if (link || !next) return true;
  }
}

function switchTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? preferred) === "dark" ? "light" : "dark";
}

/** @param {HTMLButtonElement} button */
async function copy(button) {
  const block = button.previousElementSibling;
  if (!block) return;
  try {
    await navigator.clipboard.writeText(block.textContent ?? "");
    button.textContent = "Copied";
  } catch {
    // A page that is served over plain HTTP has no clipboard.
    getSelection()?.selectAllChildren(block);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

/**
 * What each key does. It keeps its usual meaning where the action gives `false`.
 * @type {Record<string, () => boolean | void>}
 */
const keys = {
  "/": () => search.focus(),
  j: () => stepCell(1),
  k: () => stepCell(-1),
  t: switchTheme,
  ArrowUp: () => stepSquare(-1, 0),
  ArrowDown: () => stepSquare(1, 0),
  ArrowLeft: () => stepSquare(0, -1),
  ArrowRight: () => stepSquare(0, 1),
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") {
    if (one("#shown", HTMLOutputElement).value) clearFilters();
    search.blur();
  } else if (event.target === search) {
    if (event.key === "Enter") stepCell(1);
  } else {
    const action = keys[event.key];
    if (action && action() !== false) event.preventDefault();
  }
});

document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLAnchorElement) reveal(target.hash);
  if (!(target instanceof HTMLButtonElement)) return;
  if (target.matches(".copy")) void copy(target);
  if (target.matches("#theme")) switchTheme();
  if (target.matches(".chip")) {
    target.ariaPressed = String(target.ariaPressed !== "true");
    applyFilters();
  }
});

search.addEventListener("input", applyFilters);
addEventListener("hashchange", () => reveal(location.hash));

for (const link of [...squares.values()].slice(1)) link.tabIndex = -1;
for (const control of all("#filters, #keys", HTMLElement)) control.hidden = false;
root.classList.add("scripted");
reveal(location.hash);
