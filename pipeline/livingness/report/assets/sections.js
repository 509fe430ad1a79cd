// The maps of the analyses' sections. A path is a flat list of row and column coordinates.

function toLatLngs(path) {
  return Array.from({ length: path.length / 2 }, (_, index) => [path[2 * index], path[2 * index + 1]]);
}

// Adds all `paths` of one color as a single SVG element. A point is a line of length 0 with round caps.
function addPaths(map, { paths, color, size }) {
  const lines = paths.map((path) => toLatLngs(path.length === 2 ? [...path, ...path] : path));
  L.polyline(lines, { color, weight: size, smoothFactor: 0, interactive: false }).addTo(map);
}

function createRowItem(row, { paths, dimension }) {
  const lines = paths.map(toLatLngs);
  const createShape = (style) =>
    dimension ? L[dimension === 1 ? "polyline" : "polygon"](lines, style) : L.circleMarker(lines[0][0], { ...style, radius: 7 });
  // A line is invisible here, and wide enough to point at.
  const style = dimension === 1 ? { opacity: 0, weight: 12 } : { color: "#fff", opacity: dimension ? 0 : 0.8, weight: 1, fillOpacity: 0 };
  return { row, createShape, style };
}

function createSectionMap(element) {
  const { backdrop, layers, bounds, rows } = data.section_maps[element.dataset.section];
  const [viewport, images] = backdrop ? [backdrop.viewport, [backdrop.image]] : [data.viewport, data.layers.source];
  const map = createMap(element, viewport, Math.min(images[0].cell_size, 4));
  addImageLayer(map, images, "dimmed");
  for (const layer of layers) {
    if (layer.url) addImageLayer(map, [layer]);
    else addPaths(map, layer);
  }
  const rowElements = [...element.closest("section").querySelectorAll("[data-feature]")];
  linkRows(map, rowElements.map((row) => createRowItem(row, rows[row.dataset.feature])));
  if (bounds) map.fitBounds(L.latLngBounds(bounds).pad(0.1), { animate: false });
}
