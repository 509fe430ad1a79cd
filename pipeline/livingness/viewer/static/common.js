// Requests, the state that the URL keeps, and element creation. Text from the store is only ever set as text.

export const getElement = (id) => document.getElementById(id);

export const isNarrowScreen = () => matchMedia("(width < 720px)").matches;

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export function createSwatch(color) {
  const swatch = createElement("i", { className: "swatch" });
  swatch.style.background = color;
  return swatch;
}

export function showMessage(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}

export function showError(error) {
  if (error.name !== "AbortError") showMessage("error", error.message);
}

const controllers = new Map();

// Aborts the pending request on `channel`, whose caller then gets an AbortError.
export function abortRequest(channel) {
  controllers.get(channel)?.abort();
}

// Returns the JSON response of `endpoint`. A later request on the same `channel` aborts this one.
export async function fetchJson(endpoint, parameters = {}, channel = endpoint) {
  abortRequest(channel);
  const controller = new AbortController();
  controllers.set(channel, controller);
  const response = await fetch(`api/${endpoint}?${new URLSearchParams(parameters)}`, controller).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The viewer's server has stopped. Start it again.");
  });
  if (response.status === 403) throw new Error(await response.text());
  const body = await response.json();
  controller.signal.throwIfAborted();
  if (!response.ok) throw new Error(body.error);
  return body;
}

// The view, as strings by key. A key with an empty value is absent.
export const state = new URLSearchParams(location.hash.slice(1));

export function updateState(values) {
  for (const [key, value] of Object.entries(values)) {
    if (value === "") state.delete(key);
    else state.set(key, value);
  }
  history.replaceState(null, "", `#${state.toString().replaceAll("%2C", ",")}`);
}

// Returns the `count` numbers of `key`, or null if it has anything else.
export function getNumbers(key, count) {
  const numbers = state.get(key)?.split(",").map(Number);
  return numbers?.length === count && numbers.every(Number.isFinite) ? numbers : null;
}

export function createLegendElements({ colors, labels, is_continuous, note }) {
  const elements = [];
  if (is_continuous) {
    const bar = createElement("div", { className: "color-bar" });
    bar.style.background = `linear-gradient(to right, ${colors})`;
    elements.push(bar, createElement("div", { className: "ticks" }, ...labels.map((text) => createElement("span", {}, text))));
  } else if (labels.length) {
    const items = labels.map((text, index) => createElement("span", {}, createSwatch(colors[index]), text));
    elements.push(createElement("div", { className: "swatches" }, ...items));
  }
  return note ? [...elements, createElement("p", { className: "note" }, note)] : elements;
}
