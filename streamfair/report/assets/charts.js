"use strict";
const drawn = new Map(); // each chart's element, and the figure and width that it was drawn for

function drawCharts() {
  for (const chart of drawn.keys()) {
    if (!chart.isConnected) {
      Plotly.purge(chart);
      drawn.delete(chart);
    }
  }
  for (const chart of document.querySelectorAll(".chart")) {
    const width = chart.clientWidth;
    if (drawn.get(chart) === width + chart.dataset.figure) continue;
    drawn.set(chart, width + chart.dataset.figure);
    const { data, layout } = JSON.parse(chart.dataset.figure);
    Plotly.react(chart, data, { ...layout, width }, { displayModeBar: false }).then(() => {
      for (const svg of chart.querySelectorAll(".main-svg")) {
        svg.setAttribute("viewBox", `0 0 ${width} ${layout.height}`);
      }
    });
  }
}

drawCharts();
addEventListener("resize", drawCharts);
