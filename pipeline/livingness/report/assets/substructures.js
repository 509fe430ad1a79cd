// The four synchronized maps, their full-resolution patches, and the selection of substructures.

const MIN_PATCH_CELL_SCREEN_PIXELS = 2.5; // Patches are shown once a cell of the reduced maps is this large.

async function decodeIndexGrid(base64Text) {
  const bytes = Uint8Array.from(atob(base64Text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint16Array(await new Response(stream).arrayBuffer());
}

// Shows the image `name` of each patch that is in view, from a scale of `minScale` screen pixels per raster pixel.
function addPatchLayer(map, name, minScale) {
  const options = { className: "patch", pane: "tilePane" };
  const overlays = data.patches.map((patch) => {
    const bounds = [[patch.top, patch.left], [patch.top + patch.height, patch.left + patch.width]];
    return L.imageOverlay(patch[name], bounds, options).once("add", async () => {
      patch.indices ??= await decodeIndexGrid(patch.index_grid);
    });
  });
  map.on("moveend", () => {
    const [scale, view] = [getScale(map), map.getBounds().pad(0.5)];
    for (const overlay of overlays) {
      if (scale < minScale || !view.intersects(overlay.getBounds())) overlay.remove();
      else overlay.addTo(map).getElement().classList.toggle("magnified", scale >= MIN_CELL_SCREEN_PIXELS);
    }
  });
}

async function bindSubstructures(maps) {
  const { cell_size, column_count, index_grid, substructures } = data.tooltips;
  const indexGrid = await decodeIndexGrid(index_grid);
  const features = substructures.map(({ id, lines, bounds }) => {
    return { id, lines, bounds: L.latLngBounds(bounds), outline: () => L.rectangle(bounds, { ...OUTLINE_STYLE, weight: 1.5 }) };
  });
  const minPatchScale = MIN_PATCH_CELL_SCREEN_PIXELS / cell_size;
  const findFeature = (map, { lat, lng }) => {
    const [row, col] = [Math.floor(lat), Math.floor(lng)];
    if (row < 0 || col < 0 || row >= data.viewport.height || col >= data.viewport.width) return undefined;
    const containsPixel = ({ top, left, height, width }) => row >= top && row < top + height && col >= left && col < left + width;
    const patch = getScale(map) >= minPatchScale && data.patches.find(containsPixel);
    if (patch?.indices) return features[patch.indices[(row - patch.top) * patch.width + col - patch.left] - 1];
    return features[indexGrid[Math.floor(row / cell_size) * column_count + Math.floor(col / cell_size)] - 1];
  };
  const selection = new Selection(maps);
  for (const map of maps) {
    map.on("mousemove", (event) => selection.preview(findFeature(map, event.latlng), map));
    map.on("click", (event) => selection.select(findFeature(map, event.latlng), map));
    if (map.getContainer().closest("#map-levels")) addPatchLayer(map, "levels", minPatchScale);
    if (map.getContainer().closest("#map-centroids")) addPatchLayer(map, "centroids", Math.max(minPatchScale, 1));
  }
  for (const link of document.querySelectorAll("[data-substructure]")) {
    const revealFeature = () => selection.reveal(features.find(({ id }) => id === Number(link.dataset.substructure)), maps[1]);
    link.addEventListener("click", revealFeature);
    if (!(link instanceof SVGElement)) continue;
    link.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      revealFeature();
    });
  }
}

async function createSubstructureMaps() {
  const cellSize = data.patches.length ? 1 : Math.min(data.layers.source[0].cell_size, data.tooltips?.cell_size ?? Infinity);
  const maps = [...document.querySelectorAll("#maps .map")].map((element) => createLayerMap(element, cellSize));
  synchronizeViews(maps);
  if (data.tooltips) await bindSubstructures(maps);
}
