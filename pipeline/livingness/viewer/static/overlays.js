// The vector layers. The server sends the features of the current view, simplified for its zoom.

import { abortRequest, createElement, createLegendElements, createSwatch, fetchJson } from "./common.js";
import { getElement, state, updateState } from "./common.js";
import { getView, map } from "./map.js";

const DEFAULT_OVERLAYS = "countries,zones";
const NO_OVERLAYS = "none";
const MAX_LARGE_POINT_COUNT = 1000;
const CHARACTER_WIDTH = 7;
const LABEL_HEIGHT = 20;

const renderer = L.canvas({ padding: 0.25 });
const labelGroup = L.layerGroup().addTo(map);
const contents = new Map(); // By overlay name: its `layer`, `labels` and `legendElements`.
let step;

export function listActiveOverlays() {
  const names = (state.get("overlays") ?? DEFAULT_OVERLAYS).split(",");
  return step.overlays.filter(({ name }) => names.includes(name));
}

const isBackground = (name) => DEFAULT_OVERLAYS.split(",").includes(name);

function createLayer(name, { geometries, colors }) {
  const features = geometries.map((geometry, index) => ({ type: "Feature", geometry, properties: { index } }));
  const radius = features.length > MAX_LARGE_POINT_COUNT ? 2.5 : 4;
  return L.geoJSON(features, {
    renderer,
    interactive: false,
    smoothFactor: 0,
    pointToLayer: (feature, position) => L.circleMarker(position, { renderer, radius, interactive: false }),
    style({ geometry, properties }) {
      const color = colors[properties.index];
      if (geometry.type.endsWith("Point")) return { color: "#000", weight: radius > 3, fillColor: color, fillOpacity: 1 };
      const isFilled = geometry.type.endsWith("Polygon") && state.get(`color.${name}`)?.length > 1;
      return { color, weight: isBackground(name) ? 0.8 : 1.6, opacity: 0.9, fill: isFilled, fillOpacity: 0.55 };
    },
  });
}

function createLegend(overlay, { legend, color_columns, color_column }) {
  const options = color_columns.map(({ name, title }) => new Option(title, name, false, name === color_column));
  const select = createElement("select", { ariaLabel: `Color ${overlay.title} by` }, new Option("one color", "-"), ...options);
  select.onchange = () => {
    updateState({ [`color.${overlay.name}`]: select.value });
    loadOverlay(overlay);
  };
  const swatch = !color_column && createSwatch(overlay.color);
  const heading = createElement("h3", {}, swatch, createElement("span", {}, overlay.title), options.length && select);
  return [heading, ...createLegendElements(legend)];
}

// Places the labels of later overlays first, and skips a label that would repeat or overlap another.
function placeLabels() {
  const boxes = [];
  const texts = new Set();
  const mapBox = L.bounds([0, 0], map.getSize());
  labelGroup.clearLayers();
  for (const { name } of listActiveOverlays().reverse()) {
    for (const { text, position } of contents.get(name)?.labels ?? []) {
      const center = map.latLngToContainerPoint(position).subtract([0, isBackground(name) ? 0 : 0.7 * LABEL_HEIGHT]);
      const halfSize = L.point(CHARACTER_WIDTH * text.length + 6, LABEL_HEIGHT).divideBy(2);
      const box = L.bounds(center.subtract(halfSize), center.add(halfSize));
      if (texts.has(text) || !mapBox.contains(box) || boxes.some((other) => other.intersects(box))) continue;
      boxes.push(box);
      texts.add(text);
      const className = `map-label ${isBackground(name) ? "minor" : "major"}`;
      const icon = L.divIcon({ className, iconSize: [0, 0], html: createElement("span", {}, text) });
      L.marker(position, { icon, interactive: false, keyboard: false }).addTo(labelGroup);
    }
  }
}

function updateDisplay() {
  const overlays = listActiveOverlays();
  for (const [name, content] of contents) {
    if (overlays.some((overlay) => overlay.name === name)) continue;
    content.layer?.remove();
    contents.delete(name);
  }
  const activeContents = overlays.map(({ name }) => contents.get(name)).filter(Boolean);
  for (const { layer } of activeContents) layer?.bringToFront();
  getElement("overlay-legends").replaceChildren(...activeContents.flatMap(({ legendElements }) => legendElements));
  getElement("credit").textContent = overlays.map(({ credit }) => credit).filter(Boolean).join(" · ");
  placeLabels();
}

async function loadOverlay(overlay) {
  const { name } = overlay;
  const parameters = { step: step.label, layer: name, view: getView() };
  if (state.has(`color.${name}`)) parameters.color = state.get(`color.${name}`);
  let content;
  try {
    const response = await fetchJson("features", parameters, `features ${name}`);
    const layer = createLayer(name, response).addTo(map);
    content = { layer, labels: response.labels, legendElements: createLegend(overlay, response) };
  } catch (error) {
    if (error.name === "AbortError") return;
    const note = createElement("p", { className: "note" }, error.message);
    content = { legendElements: [createElement("h3", {}, overlay.title), note] };
  }
  contents.get(name)?.layer?.remove();
  contents.set(name, content);
  updateDisplay();
}

function createCheckbox(overlay) {
  const input = createElement("input", { type: "checkbox", checked: listActiveOverlays().includes(overlay) });
  input.onchange = () => {
    const names = new Set((state.get("overlays") ?? DEFAULT_OVERLAYS).split(",")).difference(new Set([NO_OVERLAYS]));
    names[input.checked ? "add" : "delete"](overlay.name);
    updateState({ overlays: [...names].join() || NO_OVERLAYS });
    if (input.checked) loadOverlay(overlay);
    else abortRequest(`features ${overlay.name}`);
    updateDisplay();
  };
  return createElement("label", {}, input, overlay.title);
}

// Lists the overlays of `newStep`. `loadOverlays` draws them.
export function setOverlayStep(newStep) {
  step = newStep;
  getElement("overlays").replaceChildren(...step.overlays.map(createCheckbox));
  getElement("overlay-details").hidden = !step.overlays.length;
  updateDisplay();
}

export const loadOverlays = () => Promise.all(listActiveOverlays().map(loadOverlay));
