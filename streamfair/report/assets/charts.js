"use strict";
const drawn = new Map(); // each chart's element, and all that it was drawn from
const zooms = new Map(); // the range that the reader chose, by view and title: a refresh can move a chart
const canDrag = matchMedia("(any-pointer: fine)").matches; // A finger on a chart scrolls the page.
let isDragging = false;

const zoomKey = (chart) => location.search + chart.ariaLabel;

function noteZoom(chart, change) {
  if ("xaxis.range[0]" in change || "xaxis.range[1]" in change) {
    zooms.set(zoomKey(chart), [...chart.layout.xaxis.range]);
  } else if (change["xaxis.autorange"]) {
    zooms.delete(zoomKey(chart));
  }
  setTimeout(drawCharts);
}

async function draw(chart) {
  const width = chart.clientWidth;
  const range = zooms.get(zoomKey(chart));
  const inputs = `${width} ${range} ${chart.dataset.figure}`;
  if (drawn.get(chart) === inputs) return;
  const isNew = !drawn.has(chart);
  drawn.set(chart, inputs);
  chart.toggleAttribute("data-zoomed", range !== undefined);
  const { data, layout } = JSON.parse(chart.dataset.figure);
  if (range) layout.xaxis.range = [...range];
  if (!canDrag) layout.dragmode = false;
  const options = { displayModeBar: false, doubleClick: "autosize", showTips: false, showAxisDragHandles: false };
  await Plotly.react(chart, data, { ...layout, width }, options);
  if (isNew) chart.on("plotly_relayout", (change) => noteZoom(chart, change));
  for (const svg of chart.querySelectorAll(".main-svg")) {
    svg.setAttribute("viewBox", `0 0 ${width} ${layout.height}`);
  }
}

function drawCharts() {
  for (const chart of drawn.keys()) {
    if (!chart.isConnected) {
      Plotly.purge(chart);
      drawn.delete(chart);
    }
  }
  document.querySelectorAll(".chart").forEach(draw);
}

addEventListener("click", (event) => {
  if (!event.target.matches(".legend button")) return;
  zooms.delete(zoomKey(event.target.closest("figure").querySelector(".chart")));
  drawCharts();
});
addEventListener("pointerdown", (event) => (isDragging = event.button === 0 && event.target.closest(".chart") !== null));
for (const ending of ["pointerup", "pointercancel", "blur"]) addEventListener(ending, () => (isDragging = false));
addEventListener("resize", drawCharts);
drawCharts();
