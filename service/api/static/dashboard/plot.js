// Plotly wrappers that apply the CSS theme. Axes are always numeric or dates, with ids as tick
// labels only: a categorical axis would convert the id "007" to 7.

import { createElement, getElement } from "./dom.js";

const PLOTLY_CONFIG = { displayModeBar: false, typesetMath: false, showTips: false };
const DEFAULT_HEIGHT_PX = 220;

const renderedFigures = new Map(); // element id -> JSON of the figure that it displays

export const getColor = (name) =>
  getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

/** Escape user-supplied `text`: Plotly parses tags and entities. */
export const escapeLabel = (text) =>
  text.replace(/[&<>]/g, (character) => `&#${character.codePointAt(0)};`);

export function buildErrorBars(intervals, color) {
  return {
    array: intervals.map(({ value, high }) => high - value),
    arrayminus: intervals.map(({ value, low }) => value - low),
    color,
    thickness: 1.5,
    width: 0,
  };
}

/** Return a range that covers 0 and `intervals`, clipped to twice the largest point estimate. */
export function computeAxisRange(intervals) {
  const limit = 2 * Math.max(...intervals.map(({ value }) => Math.abs(value)));
  const minimum = Math.max(-limit, Math.min(0, ...intervals.map(({ low }) => low)));
  const maximum = Math.min(limit, Math.max(0, ...intervals.map(({ high }) => high)));
  return [minimum * 1.06, maximum * 1.06];
}

/** Render `traces` in the element `id`, unless it already displays the same figure. */
export function renderChart(id, traces, { xaxis, yaxis, ...layoutOverrides }, onPointClick) {
  const chart = getElement(id);
  const axisDefaults = {
    type: "linear",
    fixedrange: true,
    automargin: true,
    ticklabelstandoff: 6,
    gridcolor: getColor("border"),
    zeroline: false,
  };
  const layout = {
    height: DEFAULT_HEIGHT_PX,
    width: chart.clientWidth,
    margin: { l: 8, r: 12, t: 8, b: 24 },
    font: {
      family: getComputedStyle(document.body).fontFamily,
      size: 12,
      color: getColor("text-secondary"),
    },
    hoverlabel: {
      align: "left",
      bgcolor: getColor("surface"),
      bordercolor: getColor("border"),
      font: { color: getColor("text") },
    },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    dragmode: false,
    xaxis: { ...axisDefaults, showgrid: false, ...xaxis },
    yaxis: { ...axisDefaults, ...yaxis },
    ...layoutOverrides,
  };
  chart.style.height = `${layout.height}px`;
  const figureJson = JSON.stringify([traces, layout]);
  if (renderedFigures.get(id) === figureJson) return;
  const isNewChart = !renderedFigures.has(id);
  if (isNewChart) chart.replaceChildren();
  Plotly.react(chart, traces, layout, PLOTLY_CONFIG);
  if (isNewChart && onPointClick) chart.on("plotly_click", ({ points }) => onPointClick(points[0]));
  renderedFigures.set(id, figureJson);
}

/** Replace the chart in the element `id` with `message`. */
export function renderPlaceholder(id, message) {
  const chart = getElement(id);
  Plotly.purge(chart);
  renderedFigures.delete(id);
  chart.style.height = "";
  chart.replaceChildren(createElement("p", { className: "placeholder" }, message));
}
