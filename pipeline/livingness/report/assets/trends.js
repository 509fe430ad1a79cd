// The readout of a trend chart: the label and the value of the step that is nearest to the pointer.

function bindTrendReadout(element) {
  const { positions, values } = JSON.parse(element.dataset.trend);
  const [cursor, readout] = [element.querySelector(".cursor"), element.closest("figure").querySelector("output")];
  let stepIndex = positions.length - 1;
  const showStep = (index) => {
    stepIndex = Math.min(Math.max(index, 0), positions.length - 1);
    cursor.hidden = false;
    cursor.style.left = `${100 * positions[stepIndex]}%`;
    readout.textContent = `${data.step_labels[stepIndex]}: ${values[stepIndex]}`;
  };
  const showNearestStep = (event) => {
    const { left, width } = element.getBoundingClientRect();
    const distances = positions.map((position) => Math.abs(left + position * width - event.clientX));
    showStep(distances.indexOf(Math.min(...distances)));
  };
  element.addEventListener("pointermove", showNearestStep);
  element.addEventListener("pointerdown", showNearestStep);
  element.addEventListener("focus", () => showStep(stepIndex));
  element.addEventListener("keydown", (event) => {
    const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!offset) return;
    event.preventDefault();
    showStep(stepIndex + offset);
  });
}
