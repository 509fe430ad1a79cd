// A map of one raster grid. Leaflet's "lat" is a row coordinate and its "lng" a column coordinate, from the raster's
// origin. The page concatenates the scripts of this directory into one module.

const data = JSON.parse(document.getElementById("data").textContent);
const MAX_CELL_SCREEN_PIXELS = 16;
const MIN_CELL_SCREEN_PIXELS = 1.5;

function createCrs(viewport) {
  return L.extend({}, L.CRS.Simple, {
    transformation: L.transformation(viewport.column_direction * viewport.pixel_aspect, 0, viewport.row_direction, 0),
    // Returns meters along the row of `from`, for the scale bar.
    distance(from, to) {
      const widths = viewport.pixel_widths_meters;
      const rowFraction = Math.min(Math.max(from.lat / viewport.height, 0), 1);
      return Math.abs(to.lng - from.lng) * widths[Math.round(rowFraction * (widths.length - 1))];
    },
  });
}

// Returns the height of a raster pixel, in screen pixels.
function getScale(map) {
  return map.options.crs.scale(map.getZoom());
}

// Adds and returns a div that covers the raster exactly. Leaflet's SVG overlay can position any element.
function addOverlay(map, className) {
  const options = { className, pane: "tilePane" };
  return L.svgOverlay(document.createElement("div"), map.options.maxBounds, options).addTo(map).getElement();
}

// Adds a layer that shows the finest of `images` whose cells are visible at the zoom. `images` run from coarse to fine.
function addImageLayer(map, images, className = "") {
  const { viewport } = map.options;
  const elements = images.map(({ url, cell_size, row_count, column_count }) => {
    const overlay = addOverlay(map, `image-overlay ${className}`);
    const element = Object.assign(L.DomUtil.create("img", "", overlay), { src: url, alt: "" });
    // The last row and column of cells can extend past the raster, so the image is anchored at the raster's origin.
    Object.assign(element.style, {
      height: `${(100 * row_count * cell_size) / viewport.height}%`,
      width: `${(100 * column_count * cell_size) / viewport.width}%`,
      [viewport.row_direction > 0 ? "top" : "bottom"]: 0,
      [viewport.column_direction > 0 ? "left" : "right"]: 0,
    });
    return element;
  });
  const selectImage = () => {
    const isMagnified = images.map(({ cell_size }) => cell_size * getScale(map) >= MIN_CELL_SCREEN_PIXELS);
    const selectedIndex = Math.max(0, isMagnified.lastIndexOf(true));
    elements.forEach((element, index) => {
      element.hidden = index !== selectedIndex;
      element.classList.toggle("magnified", isMagnified[index]);
    });
  };
  map.on("moveend", selectImage);
  selectImage();
}

function addResetZoomButton(map) {
  const button = L.DomUtil.create("a", "reset-zoom", map.zoomControl.getContainer());
  Object.assign(button, { href: "#", role: "button", title: "Show the whole image", ariaLabel: "Show the whole image" });
  L.DomEvent.disableClickPropagation(button).on(button, "click", (event) => {
    event.preventDefault();
    map.fitBounds(map.options.maxBounds, { animate: false });
  });
}

// For each map, a function that adapts it to the current size of its element.
const resizeFunctions = [];
let isResizing = false;

function resizeMaps() {
  isResizing = true;
  for (const resizeMap of resizeFunctions) resizeMap();
  isResizing = false;
}

// Keeps the bounds that the user last chose within the view, whatever size the map's element takes.
function preserveBoundsOnResize(map, cellSize) {
  const { crs, maxBounds, viewport } = map.options;
  let chosenBounds = maxBounds;
  map.on("moveend", () => {
    if (isResizing) return;
    const [view, isZoomedOut] = [map.getBounds(), !isZoomedIn(map)];
    const clamp = ({ lat, lng }) => [Math.min(Math.max(lat, 0), viewport.height), Math.min(Math.max(lng, 0), viewport.width)];
    chosenBounds = isZoomedOut ? maxBounds : L.latLngBounds(clamp(view.getSouthWest()), clamp(view.getNorthEast()));
  });
  const computeZoom = (bounds) => {
    const { clientWidth, clientHeight } = map.getContainer();
    const widthScale = clientWidth / ((bounds.getEast() - bounds.getWest()) * viewport.pixel_aspect);
    return crs.zoom(Math.min(widthScale, clientHeight / (bounds.getNorth() - bounds.getSouth())));
  };
  resizeFunctions.push(() => {
    const minZoom = computeZoom(maxBounds);
    if (!Number.isFinite(minZoom)) return; // The element has no size while the page is hidden.
    L.setOptions(map, { minZoom, maxZoom: Math.max(crs.zoom(MAX_CELL_SCREEN_PIXELS / cellSize), minZoom + 2) });
    map.invalidateSize({ pan: false });
    map.setView(chosenBounds.getCenter(), computeZoom(chosenBounds), { reset: true });
  });
}

function isZoomedIn(map) {
  return map.getZoom() > map.getMinZoom() + 0.01;
}

// Creates a map of `viewport` in `element`. `cellSize` is that of its finest layer, in raster pixels.
function createMap(element, viewport, cellSize) {
  const maxBounds = L.latLngBounds([0, 0], [viewport.height, viewport.width]);
  const map = L.map(element, {
    crs: createCrs(viewport),
    viewport,
    attributionControl: false,
    scrollWheelZoom: false,
    zoomAnimation: false,
    zoomSnap: 0,
    maxBounds,
    maxBoundsViscosity: 1,
    trackResize: false,
  });
  map.setView(maxBounds.getCenter(), 0);
  preserveBoundsOnResize(map, cellSize);
  // The wheel scrolls the page until the map is clicked or focused, and so does a touch drag until it is zoomed in.
  map.on("click focus", () => map.scrollWheelZoom.enable());
  map.on("mouseout blur", () => map.scrollWheelZoom.disable());
  map.on("moveend", () => map.dragging[isZoomedIn(map) ? "enable" : "disable"]());
  isResizing = true;
  resizeFunctions.at(-1)();
  isResizing = false;

  addResetZoomButton(map);
  if (viewport.pixel_widths_meters.length) L.control.scale({ imperial: false, maxWidth: 150 }).addTo(map);
  addOverlay(map, "hatching");
  return map;
}

// Creates a map of the reported step, with the image layers that the attribute `data-layers` of `element` names.
function createLayerMap(element, cellSize) {
  const map = createMap(element, data.viewport, cellSize);
  for (const name of element.dataset.layers.split(" ")) addImageLayer(map, data.layers[name]);
  return map;
}

function synchronizeViews(maps) {
  let isUpdating = false;
  for (const source of maps) {
    source.on("move", () => {
      if (isUpdating || isResizing) return;
      isUpdating = true;
      for (const map of maps) if (map !== source) map.setView(source.getCenter(), source.getZoom(), { animate: false });
      isUpdating = false;
    });
  }
}

// A browser runs no script between the layout of a printed page and its painting. The class "printing" gives the maps
// their printed size in advance, so that they can be adapted to it.
function observeMapSizes() {
  const observer = new ResizeObserver(resizeMaps);
  for (const element of document.querySelectorAll(".map")) observer.observe(element);
  for (const type of ["beforeprint", "afterprint"]) {
    addEventListener(type, () => {
      document.documentElement.classList.toggle("printing", type === "beforeprint");
      resizeMaps();
    });
  }
}
