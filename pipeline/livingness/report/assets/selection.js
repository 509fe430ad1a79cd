// The selected feature of a group of maps, and its card. A feature has `lines` of text, `bounds` and an `outline`,
// which is a function that returns a new Leaflet layer. It may have a table `row`.

const OUTLINE_STYLE = { color: "#fff", weight: 2.5, fill: false, interactive: false, className: "selection-outline" };
const MAX_CARD_LINE_CHARACTERS = 36;
const MIN_VIEW_PIXELS = 48;

// Hovering previews a feature only while none is selected. A selection lasts until another, Escape or its close button.
class Selection {
  #maps;
  #outlines = [];
  #shownFeature;
  #isPinned = false;

  constructor(maps) {
    this.#maps = maps;
    for (const map of maps) {
      this.#getCard(map).querySelector("button").addEventListener("click", () => this.select());
      map.on("mouseout", () => this.preview());
    }
    addEventListener("keydown", (event) => event.key === "Escape" && this.select());
  }

  preview(feature, map) {
    if (!this.#isPinned) this.#show(feature, map);
  }

  select(feature, map) {
    this.#isPinned = Boolean(feature);
    this.#show(feature, map);
  }

  // Selects `feature`, zooms `map` to it and scrolls to the map.
  reveal(feature, map) {
    this.select(feature, map);
    const card = this.#getCard(map);
    const coveredHeight = getComputedStyle(card).position === "absolute" ? card.offsetHeight + 10 : 0;
    const [center, radius] = [feature.bounds.getCenter(), MIN_VIEW_PIXELS / 2];
    const bounds = feature.bounds.pad(0.2).extend([[center.lat - radius, center.lng - radius], [center.lat + radius, center.lng + radius]]);
    const maxZoom = Math.max(map.getMaxZoom() - 1, map.getMinZoom() + 1);
    map.fitBounds(bounds, { animate: false, maxZoom, paddingTopLeft: [0, Math.min(coveredHeight, map.getSize().y / 2)] });
    this.#positionCard(card, feature, map);
    card.parentElement.scrollIntoView({ block: "center" });
  }

  #getCard(map) {
    return map.getContainer().parentElement.querySelector(".tooltip");
  }

  #show(feature, activeMap) {
    if (feature !== this.#shownFeature) {
      for (const outline of this.#outlines) outline.remove();
      this.#outlines = feature ? this.#maps.map((map) => feature.outline().addTo(map)) : [];
    }
    this.#shownFeature?.row?.classList.remove("selected");
    feature?.row?.classList.toggle("selected", this.#isPinned);
    this.#shownFeature = feature;
    for (const map of this.#maps) this.#getCard(map).hidden = !feature || map !== activeMap;
    if (!feature) return;
    const card = this.#getCard(activeMap);
    card.classList.toggle("pinned", this.#isPinned);
    // The lines are inserted as text, never as HTML.
    const lines = feature.lines.map((line) => Object.assign(document.createElement("div"), { textContent: line }));
    card.querySelector("output").replaceChildren(...lines);
    this.#positionCard(card, feature, activeMap);
  }

  // Moves `card` to the corner of `map` in which it covers the least of `feature`.
  #positionCard(card, feature, map) {
    const corners = [feature.bounds.getNorthWest(), feature.bounds.getSouthEast()];
    const { min, max } = L.bounds(corners.map((corner) => map.latLngToContainerPoint(corner)));
    const origin = map.getContainer().getBoundingClientRect();
    const computeOverlap = (corner) => {
      card.dataset.corner = corner;
      const { left, right, top, bottom } = card.getBoundingClientRect();
      const width = Math.min(right - origin.x, max.x + 8) - Math.max(left - origin.x, min.x - 8);
      const height = Math.min(bottom - origin.y, max.y + 8) - Math.max(top - origin.y, min.y - 8);
      return Math.max(width, 0) * Math.max(height, 0);
    };
    const cornerNames = ["top-right", "bottom-right", "top-left"];
    const overlaps = cornerNames.map(computeOverlap);
    card.dataset.corner = cornerNames[overlaps.indexOf(Math.min(...overlaps))];
  }
}

function getCellText(cell) {
  return [...cell.childNodes].map((node) => node.textContent.trim()).filter(Boolean).join(" ");
}

// Returns the card's lines for a table row, so that the map and the table cannot differ.
function getRowLines(row) {
  const headers = [...row.closest("table").tHead.rows[0].cells].map(getCellText);
  const valueLines = [];
  for (const cell of row.querySelectorAll("td")) {
    if (!/[\p{L}\d]/u.test(cell.textContent)) continue;
    const item = `${headers[cell.cellIndex]} ${getCellText(cell)}`;
    const fitsLastLine = valueLines.length && valueLines.at(-1).length + item.length < MAX_CARD_LINE_CHARACTERS;
    valueLines.push(fitsLastLine ? `${valueLines.pop()} · ${item}` : item);
  }
  const [name, ...statusLines] = [...row.cells[0].children].map((element) => element.textContent);
  return [/^[\d_]+$/.test(name) ? `${headers[0]} ${name}` : name, ...statusLines, ...valueLines];
}

// Links table rows to `map`. Each of `items` has a `row`, and `createShape(style)`, which returns a new Leaflet layer.
// Its `style` is that of the shape that receives the pointer's events.
function linkRows(map, items) {
  const selection = new Selection([map]);
  const features = items.map(({ row, createShape, style }) => {
    const shape = createShape({ ...style, bubblingMouseEvents: false });
    const bounds = shape.getBounds?.() ?? L.latLngBounds([shape.getLatLng()]);
    const feature = { row, bounds, shape, lines: getRowLines(row), outline: () => createShape(OUTLINE_STYLE) };
    shape.on("mouseover", () => selection.preview(feature, map));
    shape.on("mouseout", () => selection.preview());
    shape.on("click", () => selection.select(feature, map));
    row.addEventListener("click", () => selection.reveal(feature, map));
    return feature;
  });
  map.on("click", () => selection.select());
  // Smaller shapes are drawn last, above any that contain them. Among equal areas the first row is drawn last.
  const computeArea = ({ bounds }) => (bounds.getNorth() - bounds.getSouth()) * (bounds.getEast() - bounds.getWest());
  for (const { shape } of features.reverse().sort((a, b) => computeArea(b) - computeArea(a))) {
    shape.addTo(map).getElement().setAttribute("tabindex", "-1");
  }
}
