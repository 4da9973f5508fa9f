// Revenue by day, and time series of CTR, lift and estimated regret from the slot's snapshots.

import { formatAmount, formatCount } from "./format.js";
import { computeAxisRange, getColor, renderChart, renderPlaceholder } from "./plot.js";

const MINUTE_MS = 60_000;
const DAY_MS = 86_400_000;
const MIN_AXIS_DAY_COUNT = 7;
const ZERO_TOTALS = { clicks: 0, impressions: 0 };

export function renderRevenueChart(days) {
  if (!days.length) return renderPlaceholder("revenue-chart", "No traffic in this period");
  const lastMs = Date.parse(days.at(-1).day);
  const firstMs = Math.min(Date.parse(days[0].day), lastMs - (MIN_AXIS_DAY_COUNT - 1) * DAY_MS);
  const trace = {
    type: "bar",
    x: days.map(({ day }) => day),
    y: days.map(({ revenue }) => revenue),
    width: 0.7 * DAY_MS,
    marker: { color: getColor("accent"), cornerradius: 3 },
    hoverinfo: "text",
    hovertext: days.map(
      ({ day, revenue, decisions }) =>
        `${day}: ${formatAmount(revenue)} from ${formatCount(decisions, "page")}`,
    ),
  };
  const range = [firstMs - DAY_MS / 2, lastMs + DAY_MS / 2].map((ms) => new Date(ms).toISOString());
  renderChart("revenue-chart", [trace], {
    height: 190,
    hovermode: "x",
    xaxis: { type: "date", range, nticks: 5, tickformat: "%-d %b" },
    yaxis: { rangemode: "tozero", nticks: 5, tickformat: ",~r" },
  });
}

/** `liftPlaceholder` replaces the lift chart if no snapshot has a lift. */
export function renderTimeSeries(snapshots, phaseChanges, liftPlaceholder) {
  if (!snapshots.length) {
    for (const id of ["ctr-chart", "lift-chart", "regret-chart"])
      renderPlaceholder(id, "No traffic in this period");
    return;
  }
  const [startMs, endMs] = [snapshots[0].at, snapshots.at(-1).at];
  const visibleChanges = phaseChanges.slice(1).filter(({ at }) => startMs <= at && at <= endMs);
  const buildLayout = (yaxis) => ({
    height: 190,
    hovermode: "x",
    shapes: visibleChanges.map(buildPhaseMarker),
    xaxis: {
      type: "date",
      range: padTimeRange(startMs, endMs).map(formatLocalTime),
      nticks: 4,
      tickangle: 0,
    },
    yaxis: { rangemode: "tozero", nticks: 5, ...yaxis },
  });
  renderCtrChart(snapshots, buildLayout);
  renderChart(
    "regret-chart",
    [buildTrace(snapshots, (snapshot) => snapshot.estimated_regret)],
    buildLayout({ tickformat: ",~r", hoverformat: ",.3~r" }),
  );
  const liftSnapshots = snapshots.filter(({ lift }) => lift !== null);
  if (liftSnapshots.length) renderLiftChart(liftSnapshots, buildLayout);
  else renderPlaceholder("lift-chart", liftPlaceholder);
}

function renderCtrChart(snapshots, buildLayout) {
  const computeIntervalCtr = (snapshot, index) => computeCtrBetween(snapshots[index], snapshot);
  const intervalTrace = buildTrace(snapshots.slice(1), computeIntervalCtr, "muted", 1);
  const cumulativeTrace = buildTrace(snapshots, (end) => computeCtrBetween(ZERO_TOTALS, end));
  const value = Math.max(...cumulativeTrace.y);
  const high = Math.max(value, ...intervalTrace.y);
  const range = value ? computeAxisRange([{ value, low: 0, high }]) : undefined;
  const layout = buildLayout({ range, tickformat: "~%", hoverformat: ".3~p" });
  renderChart("ctr-chart", [intervalTrace, cumulativeTrace], layout);
}

function renderLiftChart(snapshots, buildLayout) {
  const traces = [
    buildTrace(snapshots, (snapshot) => snapshot.lift_low, "accent-fill", 0),
    {
      ...buildTrace(snapshots, (snapshot) => snapshot.lift_high, "accent-fill", 0),
      fill: "tonexty",
      fillcolor: getColor("accent-fill"),
    },
    buildTrace(snapshots, (snapshot) => snapshot.lift),
  ];
  renderChart("lift-chart", traces, buildLayout({ tickformat: "+,.0%" }));
}

function buildTrace(snapshots, getValue, colorName = "accent", width = 2) {
  return {
    mode: snapshots.length > 1 ? "lines" : "markers",
    x: snapshots.map(({ at }) => formatLocalTime(at)),
    y: snapshots.map(getValue),
    line: { color: getColor(colorName), width },
    hoverinfo: "x+y",
  };
}

/** A single snapshot needs an axis range of non-zero width. */
const padTimeRange = (startMs, endMs) =>
  startMs < endMs ? [startMs, endMs] : [startMs - MINUTE_MS, endMs + MINUTE_MS];

/** Null if the ratio is outside [0, 1]: delayed clicks belong to impressions before `start`. */
function computeCtrBetween(start, end) {
  const clicks = end.clicks - start.clicks;
  const impressions = end.impressions - start.impressions;
  return impressions > 0 && 0 <= clicks && clicks <= impressions ? clicks / impressions : null;
}

function buildPhaseMarker({ at }) {
  const x = formatLocalTime(at);
  const line = { color: getColor("muted"), width: 1, dash: "dot" };
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line };
}

/** Plotly has no time zone support: it displays date strings verbatim. */
function formatLocalTime(timestampMs) {
  const offsetMs = new Date(timestampMs).getTimezoneOffset() * MINUTE_MS;
  return new Date(timestampMs - offsetMs).toISOString().slice(0, -1);
}
