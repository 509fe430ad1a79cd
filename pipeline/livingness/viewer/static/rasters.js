// The raster layer of one step or, with the swipe, of two.

import { createElement, createLegendElements, fetchJson, getElement, getNumbers } from "./common.js";
import { showError, showMessage, state, updateState } from "./common.js";
import { map, tileSize } from "./map.js";

const SWIPE_KEY_STEPS = { ArrowLeft: -0.05, ArrowRight: 0.05 };

// One side of the swipe. Without the swipe, the left side fills the map.
class Side {
  #layers = new Set();
  #showCount = 0;

  constructor(name) {
    this.name = name;
    this.pane = map.createPane(name, map.getPane("tilePane"));
  }

  // Returns when the visible tiles have loaded. The previous layer stays until then, so that the map does not flash.
  #addTiles(step, layerName) {
    const layer = L.tileLayer(`tiles/${layerName}/{z}/{x}/{y}.png?step=${encodeURIComponent(step.label)}`, {
      pane: this.name,
      tileSize,
      bounds: step.bounds,
      minZoom: -24,
      maxZoom: 24,
      maxNativeZoom: step.tile_zoom,
      updateWhenZooming: false,
    });
    const previousLayers = [...this.#layers];
    this.#layers.add(layer);
    // An image cannot show why it failed, so the request is repeated for its message.
    layer.once("tileerror", async ({ tile }) => {
      const body = await fetch(tile.src).then((response) => response.json()).catch(() => null);
      if (body) showMessage("error", body.error);
    });
    return new Promise((resolve) => {
      layer.on("load remove", resolve).addTo(map);
      if (!layer.isLoading()) resolve();
    }).then(() => this.#removeLayers(previousLayers));
  }

  #removeLayers(layers) {
    for (const layer of layers) {
      this.#layers.delete(layer.remove());
    }
  }

  // Shows the layer `layerName` of `step`, or nothing without a step, and returns the legend.
  async show(step, layerName) {
    const showCount = ++this.#showCount;
    const throwIfSuperseded = () => {
      if (showCount !== this.#showCount) throw new DOMException("", "AbortError");
    };
    if (!step) return this.#removeLayers([...this.#layers]);
    if (!step.layers.some(({ name }) => name === layerName)) {
      this.#removeLayers([...this.#layers]);
      return { title: "Not in this step", colors: [], labels: [] };
    }
    if (step.needs_preview) {
      showMessage("notice", "Showing the overview while the pyramid is built.");
      await this.#addTiles(step, "preview");
      document.body.classList.add("has-map");
      await fetchJson("pyramid", { step: step.label }, `pyramid ${this.name}`).finally(() => showMessage("notice", ""));
      step.needs_preview = false;
      throwIfSuperseded();
    }
    await this.#addTiles(step, layerName);
    throwIfSuperseded();
    document.body.classList.add("has-map");
    return fetchJson("legend", { step: step.label, layer: layerName }, `legend ${this.name}`);
  }
}

const sides = [new Side("left"), new Side("right")];
const swipe = getElement("swipe");
const handle = getElement("swipe-handle");
let swipeFraction = getNumbers("swipe", 1)?.[0] ?? 0.5;

export const isRightOfSwipe = (containerPoint) => !swipe.hidden && containerPoint.x > swipeFraction * map.getSize().x;

function clipSides() {
  swipeFraction = Math.min(Math.max(swipeFraction, 0), 1);
  const { x: width, y: height } = map.getSize();
  const origin = map.containerPointToLayerPoint([0, 0]);
  const edges = [0, swipeFraction * width, width];
  sides.forEach(({ pane }, index) => {
    const clipPath = `xywh(${origin.x + edges[index]}px ${origin.y}px ${edges[index + 1] - edges[index]}px ${height}px)`;
    pane.style.clipPath = swipe.hidden ? "" : clipPath;
  });
  swipe.style.left = `${100 * swipeFraction}%`;
  handle.ariaValueNow = Math.round(100 * swipeFraction);
}

const saveSwipe = () => updateState({ swipe: swipeFraction.toFixed(3) });
handle.onpointerdown = ({ pointerId }) => handle.setPointerCapture(pointerId);
handle.onpointerup = saveSwipe;
handle.onpointermove = ({ pointerId, clientX }) => {
  if (!handle.hasPointerCapture(pointerId)) return;
  const { left, width } = map.getContainer().getBoundingClientRect();
  swipeFraction = (clientX - left) / width;
  clipSides();
};
handle.onkeydown = ({ key }) => {
  swipeFraction += SWIPE_KEY_STEPS[key] ?? 0;
  clipSides();
  saveSwipe();
};
map.on("move resize viewreset", clipSides);

// Shows a button for each title of `layers`, and a list of bands if the selected layer shares its title.
function showLayerButtons(layers, selectedLayer, onChange) {
  const container = getElement("layers");
  const layersByTitle = Map.groupBy(layers, ({ title }) => title);
  const names = layers.map(({ name }) => name).join();
  if (container.dataset.names !== names) {
    container.dataset.names = names;
    const createInput = (value) => createElement("input", { type: "radio", name: "layer", value });
    container.replaceChildren(...layersByTitle.keys().map((title) => createElement("label", {}, createInput(title), title)));
  }
  for (const input of container.querySelectorAll("input")) input.checked = input.value === selectedLayer.title;
  container.onchange = ({ target }) => onChange(layersByTitle.get(target.value)[0].name);
  const bands = layersByTitle.get(selectedLayer.title);
  const select = Object.assign(getElement("band"), { hidden: bands.length < 2, onchange: () => onChange(select.value) });
  select.replaceChildren(...bands.map((layer) => new Option(layer.band, layer.name, false, layer === selectedLayer)));
}

// Shows the layer of the URL for `steps`: one step, or the left and the right one.
export async function showRasters(steps) {
  const layers = [...new Map(steps.flatMap((step) => step.layers).map((layer) => [layer.name, layer])).values()];
  const selectedLayer = layers.find(({ name }) => name === state.get("layer")) ?? layers[0];
  const layerName = selectedLayer.name;
  showLayerButtons(layers, selectedLayer, (layer) => {
    updateState({ layer });
    showRasters(steps).catch(showError);
  });
  swipe.hidden = steps.length < 2;
  getElement("left-step").textContent = steps[0].label;
  getElement("right-step").textContent = steps[1]?.label;
  clipSides();
  const legends = (await Promise.all(sides.map((side, index) => side.show(steps[index], layerName)))).filter(Boolean);
  const areDistinct = legends.length > 1 && JSON.stringify(legends[0]) !== JSON.stringify(legends[1]);
  const elements = legends.slice(0, areDistinct ? 2 : 1).flatMap((legend, index) => [
    createElement("h3", {}, areDistinct ? `${steps[index].label}: ${legend.title}` : legend.title),
    ...createLegendElements(legend),
  ]);
  getElement("layer-legend").replaceChildren(...elements);
}
