// What scripts add to a report: maps, filters and sorting.
"use strict";

document.documentElement.classList.add("has-scripts");
const data = JSON.parse(document.getElementById("data").textContent);
const marks = new Map(data.marks.map((mark) => [mark.subject, mark]));
const drawing = data.drawing && new Drawing(data.drawing);
const map = drawing && new NetworkMap(document.getElementById("map"), (mark) => { location.hash = mark.subject; });
const filters = document.getElementById("filters");

function paintInset(canvas) {
  const mark = marks.get(canvas.closest("article").dataset.subject);
  drawing.paint(canvas, drawing.viewOf(drawing.surroundings(mark), canvas), { marks: [mark], chosen: mark.subject });
}

function paintAll() {
  map?.draw();
  document.querySelectorAll(".inset").forEach(paintInset);
}

function passesFilters(row) {
  const { kind, state, element } = Object.fromEntries(new FormData(filters));
  const { candidates, area } = marks.get(row.dataset.subject);
  const ids = [...candidates.map(([, id]) => id), ...area];
  const isNamed = !element.trim() || ids.some((id) => id.toLowerCase().includes(element.trim().toLowerCase()));
  return isNamed && ["", row.dataset.kind].includes(kind) && ["", row.dataset.state].includes(state);
}

// The list, the map, the timeline and the anomalies' own sections all follow the filters, and so does a printout.
function applyFilters() {
  const rows = [...document.querySelectorAll("#list tbody tr")];
  const shown = new Set(rows.filter(passesFilters).map((row) => row.dataset.subject));
  for (const part of document.querySelectorAll("[data-subject]")) {
    part.toggleAttribute("hidden", !shown.has(part.dataset.subject));
  }
  if (filters) filters.elements.count.value = `${shown.size} of ${rows.length} shown`;
  // Sensor faults that are over would bury the rest of the map, so it has them only when they are all there is.
  const listed = data.marks.filter((mark) => shown.has(mark.subject));
  const graver = listed.filter((mark) => mark.kind !== "sensor_fault" || mark.tone !== "cleared");
  map?.show(drawing, { marks: graver.length ? graver : listed, faults: data.faults });
}

function sortBy(title) {
  const table = title.closest("table");
  const sign = title.ariaSort === "ascending" ? -1 : 1;
  for (const other of title.parentElement.cells) other.ariaSort = null;
  title.ariaSort = sign > 0 ? "ascending" : "descending";
  const byText = new Intl.Collator("en", { numeric: true }).compare;
  const inOrder = (one, other) => {
    const [a, b] = [one.cells[title.cellIndex], other.cells[title.cellIndex]];
    if (a.dataset.sort === undefined) return sign * byText(a.textContent, b.textContent);
    // Rows without a value go last, either way.
    return !a.dataset.sort - !b.dataset.sort || sign * (a.dataset.sort - b.dataset.sort);
  };
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort(inOrder));
}

for (const title of document.querySelectorAll(".sortable thead th")) {
  const button = Object.assign(document.createElement("button"), { textContent: title.textContent });
  button.addEventListener("click", () => sortBy(title));
  title.replaceChildren(button);
}
filters?.addEventListener("input", applyFilters);
filters?.addEventListener("submit", (submission) => submission.preventDefault());
applyFilters();

const insets = new ResizeObserver((entries) => entries.forEach(({ target }) => paintInset(target)));
document.querySelectorAll(".inset").forEach((canvas) => insets.observe(canvas));
for (const medium of ["print", "(prefers-color-scheme: dark)"]) matchMedia(medium).addEventListener("change", paintAll);
