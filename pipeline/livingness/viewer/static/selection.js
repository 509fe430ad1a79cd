// The selected pixel or substructure: its chain, its figures and its outline. Only the user changes the selection.

import { abortRequest, createElement, createSwatch, fetchJson, getElement, getNumbers } from "./common.js";
import { isNarrowScreen, showError, state, updateState } from "./common.js";
import { getResolution, getView, map, store } from "./map.js";
import { listActiveOverlays } from "./overlays.js";

const CHAIN_HEADERS = ["Level", "Name or id", "LR", "≤ 4 px", "Pixels"];
const SMALL_SHARE_TITLE = "The share of LR that comes from substructures of 4 pixels or fewer";

const panel = getElement("selection");
const renderer = L.svg({ pane: "shadowPane", padding: 0.25 });
const outlineGroup = L.layerGroup().addTo(map);
const markerGroup = L.layerGroup().addTo(map);
let selected = null; // The `step` label, and the entry of the chain as `substructure`.

// Adds a white shape with a black casing, which is visible on every layer.
function addWithCasing(group, createShape) {
  for (const style of [{ color: "#000", weight: 3.5, opacity: 0.8 }, { color: "#fff", weight: 1.5 }]) {
    createShape({ ...style, renderer, fill: false, interactive: false, smoothFactor: 0 }).addTo(group);
  }
}

export async function loadOutline() {
  if (!selected) return;
  const { geometry } = await fetchJson("outline", { step: selected.step, id: selected.substructure.id, view: getView() });
  outlineGroup.clearLayers();
  addWithCasing(outlineGroup, (options) => L.geoJSON(geometry, { ...options, className: "outline", lineJoin: "miter" }));
}

function clearOutline() {
  abortRequest("outline");
  outlineGroup.clearLayers();
  selected = null;
}

export const zoomToBounds = (bounds) => map.fitBounds(bounds, { padding: [20, 20], maxZoom: map.getMaxZoom() - 1 });

function createFigureList(figures) {
  return createElement("dl", {}, ...figures.flatMap(([label, text]) => [createElement("dt", {}, label), createElement("dd", {}, text)]));
}

function createHeading(tag, text, buttonText, onclick) {
  return createElement("div", { className: "heading" }, createElement(tag, {}, text), createElement("button", { onclick }, buttonText));
}

// Returns the table of `chain` and the figures of its chosen entry, at first the one at `initialIndex`.
function createChainElement(step, chain, initialIndex, hasOutlines) {
  const headers = CHAIN_HEADERS.map((text) => createElement("th", { title: text.startsWith("≤") ? SMALL_SHARE_TITLE : "" }, text));
  const table = createElement("table", {}, createElement("thead", {}, createElement("tr", {}, ...headers)));
  const container = createElement("div", {}, table);
  const chooseEntry = (index) => {
    const substructure = chain[index];
    const { id, name, bounds, figures } = substructure;
    rows.forEach((row, rowIndex) => row.classList.toggle("selected", rowIndex === index));
    while (table.nextSibling) table.nextSibling.remove();
    const title = name ? `${name}, substructure ${id}` : `Substructure ${id}`;
    container.append(createHeading("h3", title, "Zoom to", () => zoomToBounds(bounds)), createFigureList(figures));
    clearOutline();
    updateState({ id });
    if (hasOutlines) selected = { step, substructure };
    loadOutline().catch(showError);
  };
  const rows = chain.map(({ id, level, name, summary }, index) => {
    const cells = [[createSwatch(store.level_colors[level - 1]), `${level}`], [createElement("button", {}, name || `${id}`)], ...summary.map((text) => [text])];
    return createElement("tr", { onclick: () => chooseEntry(index) }, ...cells.map((cell) => createElement("td", {}, ...cell)));
  });
  table.append(createElement("tbody", {}, ...rows));
  chooseEntry(initialIndex);
  return container;
}

function showSelection(step, { title, pixel, note, chain, features }, index) {
  const hasOutlines = step.layers.some(({ name }) => name === "levels");
  clearOutline();
  updateState({ id: "", in: step.label });
  const elements = [
    createHeading("h2", title || "Pixel", "Close", clearSelection),
    ...[pixel, note].filter(Boolean).map((text) => createElement("p", { className: "note" }, text)),
    ...(chain.length ? [createChainElement(step.label, chain, index, hasOutlines)] : []),
    ...features.map((feature) => createElement("details", { open: !chain.length }, createElement("summary", {}, feature.title), createFigureList(feature.figures))),
  ];
  panel.replaceChildren(...elements);
  panel.hidden = false;
  getElement("hint").hidden = true;
  if (isNarrowScreen()) getElement("legend").open = false;
  map.invalidateSize(); // On a narrow screen, the panel takes its height from the map.
}

export function clearSelection() {
  abortRequest("selection");
  clearOutline();
  markerGroup.clearLayers();
  panel.hidden = true;
  getElement("hint").hidden = false;
  updateState({ at: "", id: "", in: "" });
}

// Selects the pixel at `position`, and in its chain the entry that `isPreferred`, or else the deepest.
export async function selectPixel(step, position, isPreferred = () => false) {
  const [row, col] = position;
  markerGroup.clearLayers();
  addWithCasing(markerGroup, (options) => L.circleMarker(position, { ...options, radius: 5, className: "marker" }));
  const overlays = listActiveOverlays().map(({ name }) => name);
  const response = await fetchJson("pixel", { step: step.label, row, col, resolution: getResolution(), overlays }, "selection");
  const index = response.chain.findIndex(isPreferred);
  updateState({ at: position.map((value) => value.toFixed(3)) });
  showSelection(step, response, index < 0 ? response.chain.length - 1 : index);
}

// Selects the substructure `id`, and returns its bounds.
export async function selectSubstructure(step, id) {
  const response = await fetchJson("substructure", { step: step.label, id }, "selection");
  markerGroup.clearLayers();
  updateState({ at: "" });
  showSelection(step, response, response.chain.length - 1);
  return response.chain.at(-1).bounds;
}

// Shows the selection of the URL. If its step is not among `steps`, the same pixel and level of the first are selected.
export async function restoreSelection(steps) {
  const step = steps.find(({ label }) => label === (state.get("in") ?? ""));
  const position = getNumbers("at", 2);
  const [id] = getNumbers("id", 1) ?? [];
  const level = selected?.substructure.level;
  if (position) await selectPixel(step ?? steps[0], position, (entry) => (step ? entry.id === id : entry.level === level));
  else if (step && id) await selectSubstructure(step, id);
  else if (id) clearSelection(); // An id means nothing in another step.
}
