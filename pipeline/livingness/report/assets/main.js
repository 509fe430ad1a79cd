// The entry point, which follows the other scripts.

document.querySelectorAll("table.sortable").forEach(bindSortHeaders);
document.querySelectorAll("[data-trend]").forEach(bindTrendReadout);
document.querySelectorAll("#map-zones .map").forEach(createZoneMap);
document.querySelectorAll(".map[data-section]").forEach(createSectionMap);
await createSubstructureMaps();
observeMapSizes();
document.body.classList.add("ready");
