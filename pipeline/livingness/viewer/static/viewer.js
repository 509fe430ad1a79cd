// The page's entry point: it connects the steps, the search and the URL to the map.

import { createElement, fetchJson, getElement, getNumbers, isNarrowScreen } from "./common.js";
import { showError, showMessage, state, updateState } from "./common.js";
import { addMapButton, map, store } from "./map.js";
import { loadOverlays, setOverlayStep } from "./overlays.js";
import { isRightOfSwipe, showRasters } from "./rasters.js";
import { clearSelection, loadOutline, restoreSelection, selectPixel, selectSubstructure, zoomToBounds } from "./selection.js";

const STATUS_INTERVAL_MS = 3000;
const STEP_INTERVAL_MS = 150;
const MAGNIFYING_ZOOM_COUNT = 5; // A raster pixel is at most 32 screen pixels wide.

const slider = getElement("step");
const compareSelect = getElement("compare");
const matchList = getElement("matches");
let steps = []; // The description of the current step, then of any that it is compared with.

const showWholeRaster = () => map.fitBounds(steps[0].bounds, { animate: false });

async function loadSteps() {
  const labels = [store.steps[slider.value], ...(compareSelect.value ? [compareSelect.value] : [])];
  const isFirstLoad = !steps.length;
  const fetchStep = async (label, index) => ({ label, ...(await fetchJson("step", { step: label }, `step ${index}`)) });
  steps = await Promise.all(labels.map(fetchStep));
  updateState({ step: labels[0], compare: labels[1] ?? "" });
  getElement("headline").textContent = steps[0].headline;
  map.options.maxZoom = Math.max(...steps.map((step) => step.pixel_zoom)) + MAGNIFYING_ZOOM_COUNT;
  if (isFirstLoad) {
    map.options.minZoom = map.getBoundsZoom(store.world_bounds) - 1;
    const view = getNumbers("view", 3);
    if (view) map.setView(view.slice(1), view[0]);
    else showWholeRaster();
  } else if (!map.getBounds().intersects(steps[0].bounds)) {
    showWholeRaster();
  }
  setOverlayStep(steps[0]);
  await showRasters(steps); // The tiles get the server's cores first.
  await Promise.all([loadOverlays(), restoreSelection(steps)]);
  document.body.classList.add("ready");
}

function setUpSeries() {
  const output = getElement("step-label");
  const showStepLabel = () => (output.value = output.title = slider.ariaValueText = store.steps[slider.value]);
  const reloadSteps = L.Util.throttle(() => loadSteps().catch(showError), STEP_INTERVAL_MS);
  getElement("series").hidden = !store.steps[0];
  // A constant width keeps the slider from moving while it is dragged.
  output.style.width = `${Math.max(...store.steps.map((label) => label.length)) + 1}ch`;
  slider.max = store.steps.length - 1;
  slider.value = store.steps.includes(state.get("step")) ? store.steps.indexOf(state.get("step")) : slider.max;
  compareSelect.append(...store.steps.map((label) => new Option(label, label, false, label === state.get("compare"))));
  slider.oninput = compareSelect.onchange = () => {
    showStepLabel();
    reloadSteps();
  };
  showStepLabel();
}

async function goToMatch({ id, position, bounds }) {
  matchList.hidden = true;
  if (position) await selectPixel(steps[0], position);
  if (position) map.setView(position, Math.max(map.getZoom(), steps[0].pixel_zoom + 2));
  else zoomToBounds(bounds ?? (await selectSubstructure(steps[0], id)));
}

async function showMatches() {
  const text = getElement("query").value.trim();
  if (!text) return;
  const { matches } = await fetchJson("search", { step: steps[0].label, text });
  if (matches.length === 1) return goToMatch(matches[0]);
  const buttons = matches.map((match) => {
    const onclick = () => goToMatch(match).catch(showError);
    return createElement("button", { type: "button", onclick }, match.title, createElement("span", { className: "note" }, match.detail));
  });
  const advice = "Nothing on this raster matches. Type a name, an id, “126.98 37.57”, or “row 10, column 20”.";
  matchList.replaceChildren(...(buttons.length ? buttons : [createElement("p", { className: "note" }, advice)]));
  matchList.hidden = false;
  buttons[0]?.focus();
}

async function handleClick({ latlng, containerPoint }) {
  matchList.hidden = true;
  showMessage("error", "");
  await selectPixel(steps[isRightOfSwipe(containerPoint) ? 1 : 0], [latlng.lat, latlng.lng]);
  map.panInside(latlng, { padding: [20, 20] });
}

function handleMove() {
  const { lat, lng } = map.getCenter();
  updateState({ view: [map.getZoom(), lat.toFixed(2), lng.toFixed(2)] });
  if (document.body.classList.contains("has-map")) Promise.all([loadOverlays(), loadOutline()]).catch(showError);
}

document.title = `${store.name} · livingness`;
getElement("name").textContent = store.name;
getElement("overlay-details").open = !isNarrowScreen();
getElement("query").oninput = () => (matchList.hidden = true);
getElement("search").onsubmit = (event) => {
  event.preventDefault();
  showMatches().catch(showError);
};
addEventListener("hashchange", () => location.reload());
addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  if (matchList.hidden) clearSelection();
  matchList.hidden = true;
});
addMapButton("⌂", "Show the whole raster", showWholeRaster);
map.on("click", (event) => handleClick(event).catch(showError)).on("moveend", handleMove);
setInterval(() => document.hidden || fetchJson("status").catch(showError), STATUS_INTERVAL_MS);
setUpSeries();
loadSteps().catch(showError);
