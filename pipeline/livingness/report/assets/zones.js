// The zone map, and the links to it from the summary.

function createZoneMap(element) {
  const map = createLayerMap(element, data.layers.source[0].cell_size);
  const rows = [...document.querySelectorAll("#zone-table [data-zone]")];
  const items = rows.map((row) => {
    const { fill, point, rings } = data.zones[row.dataset.zone];
    // Without a `fill`, the image layer shows the zone's color.
    const hasBorder = fill && rows.length <= 500;
    const style = { color: hasBorder ? "#fff" : fill, stroke: Boolean(fill), weight: 0.6, fillColor: fill ?? "#000", fillOpacity: fill ? 1 : 0 };
    const createShape = (options) =>
      rings.length ? L.polygon(rings, { ...options, smoothFactor: 0.3 }) : L.circleMarker(point, { ...options, radius: 7 });
    return { row, createShape, style };
  });
  linkRows(map, items);
  for (const link of document.querySelectorAll("[data-zone-link]")) {
    link.addEventListener("click", () => rows[link.dataset.zoneLink].click());
  }
}
