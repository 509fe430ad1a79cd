// Sorts a table by the column whose header is clicked.

const collator = new Intl.Collator(undefined, { numeric: true });

// Compares lists of key values, such as "0.25, 2012". The collator would read 0.25 as two integers, and ignore a sign.
function compareNames(first, second) {
  const [firstParts, secondParts] = [first.split(", "), second.split(", ")];
  for (const [index, part] of firstParts.entries()) {
    const other = secondParts[index] ?? "";
    const [isNumber, isOtherNumber] = [part, other].map((text) => text !== "" && Number.isFinite(Number(text)));
    const order = isNumber && isOtherNumber ? part - other : isOtherNumber - isNumber || collator.compare(part, other);
    if (order) return order;
  }
  return firstParts.length - secondParts.length;
}

function sortTable(table, header) {
  const columnIndex = header.cellIndex;
  const isNameColumn = columnIndex === 0;
  const previousOrder = header.getAttribute("aria-sort");
  const isAscending = previousOrder ? previousOrder === "descending" : isNameColumn || header.textContent.trim().startsWith("Rank");
  for (const cell of header.parentElement.cells) cell.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", isAscending ? "ascending" : "descending");

  const entries = [...table.tBodies[0].rows].map((row) => {
    const cell = row.cells[columnIndex];
    const text = cell.dataset.value ?? [...cell.childNodes].map((node) => node.textContent.trim()).find(Boolean) ?? "";
    const value = isNameColumn ? text : Number.parseFloat(text.replaceAll(",", ""));
    // In both directions, unranked rows sort after ranked rows, and rows without a value sort last.
    const group = isNameColumn ? 0 : Number(row.classList.contains("unranked")) + 2 * Number.isNaN(value);
    return { row, text, value, group };
  });
  const compareEntries = (a, b) => (isNameColumn || Number.isNaN(a.value) ? compareNames(a.text, b.text) : a.value - b.value);
  entries.sort((a, b) => a.group - b.group || (isAscending ? 1 : -1) * compareEntries(a, b));
  table.tBodies[0].append(...entries.map((entry) => entry.row));
}

function bindSortHeaders(table) {
  for (const header of table.tHead.rows[0].cells) header.addEventListener("click", () => sortTable(table, header));
}
