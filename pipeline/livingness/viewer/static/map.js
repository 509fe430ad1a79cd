// The Leaflet map, its scale bar and its coordinates. Leaflet's "lat" is a row, and its "lng" a column.

import { createElement, fetchJson, getElement, showError } from "./common.js";

const MAX_STRETCH = 4;
const MAX_SCALE_BAR_WIDTH = 135;

export const store = await fetchJson("store").catch((error) => {
  showError(error);
  throw error;
});

// A tile is stretched to the ground shape of a pixel. It is never shrunk, which would drop cells.
const getTileSide = (stretch) => Math.round(store.tile_size * Math.min(Math.max(stretch, 1), MAX_STRETCH));
export const tileSize = L.point(getTileSide(store.pixel_aspect), getTileSide(1 / store.pixel_aspect));
const xScale = (store.column_direction * tileSize.x) / store.tile_size;
const yScale = (store.row_direction * tileSize.y) / store.tile_size;

export const map = L.map("map", {
  crs: L.extend({}, L.CRS.Simple, { transformation: L.transformation(xScale, xScale / 2, yScale, yScale / 2) }),
  attributionControl: false,
  fadeAnimation: false,
  trackResize: false,
  minZoom: -24,
  maxZoom: 24,
});
new ResizeObserver(() => map.invalidateSize()).observe(map.getContainer());

// Returns the number of columns that one screen pixel spans.
export const getResolution = () => 2 ** -map.getZoom() / Math.abs(xScale);

// Returns the server's `view` parameter for the visible rectangle.
export function getView() {
  const bounds = map.getBounds();
  return [bounds.getSouth(), bounds.getWest(), bounds.getNorth(), bounds.getEast(), getResolution()].join();
}

export function addMapButton(text, title, onClick) {
  const button = createElement("a", { href: "#", role: "button", title, ariaLabel: title }, text);
  map.zoomControl.getContainer().append(button);
  L.DomEvent.disableClickPropagation(button).on(button, "click", (event) => {
    event.preventDefault();
    onClick();
  });
}

// The status poll reports a failure of these two requests.
async function updateScaleBar() {
  const { lat: row, lng: col } = map.getCenter();
  const position = await fetchJson("position", { row, col }, "scale").catch(() => null);
  if (!position) return;
  const unitsPerPixel = getResolution() * (position.meters ?? 1);
  const maxLength = MAX_SCALE_BAR_WIDTH * unitsPerPixel;
  const magnitude = 10 ** Math.floor(Math.log10(maxLength));
  const length = [5, 2, 1].map((digit) => digit * magnitude).find((each) => each <= maxLength) ?? magnitude;
  const isKilometers = position.meters && length >= 1000;
  const unit = position.meters ? (isKilometers ? "km" : "m") : length === 1 ? "pixel" : "pixels";
  getElement("scale").textContent = `${(isKilometers ? length / 1000 : length).toLocaleString("en")} ${unit}`;
  getElement("scale").style.width = `${length / unitsPerPixel}px`;
  if (!map.getContainer().matches(":hover")) getElement("coordinates").textContent = position.text;
}

async function updateCoordinates({ latlng: { lat: row, lng: col } }) {
  const position = await fetchJson("position", { row, col }).catch(() => null);
  if (position) getElement("coordinates").textContent = position.text;
}

map.on("moveend", updateScaleBar).on("mousemove", L.Util.throttle(updateCoordinates, 80));
