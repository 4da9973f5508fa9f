// Charts by page class (page size or layout class): expected reward, and position effects.

import { MAX_CLASS_LABEL_LENGTH, abbreviateIds } from "./abbreviation.js";
import { createIdElement, createTableRows, setChildren } from "./dom.js";
import {
  formatCount,
  formatInteger,
  formatInterval,
  formatNumber,
  formatPageClass,
  formatPercent,
  getRewardUnit,
} from "./format.js";
import {
  buildErrorBars,
  computeAxisRange,
  escapeLabel,
  getColor,
  renderChart,
  renderPlaceholder,
} from "./plot.js";

const SECONDARY_COLORS = ["series-1", "series-2", "series-3"];
const MAX_TICK_LABELS = 12;
const MAX_HOVER_LABEL_LENGTH = 30;

export function renderPageClasses(report, hasLayouts, isFiltered) {
  const labels = abbreviateIds(
    report.classes.map((summary) => formatPageClass(summary.class)),
    MAX_CLASS_LABEL_LENGTH,
  );
  const summaries = report.classes.map((summary, index) => ({ ...summary, label: labels[index] }));
  const hasUncertainClass = summaries.some((summary) => !summary.has_evidence);
  setChildren("reward-title", `Value by ${hasLayouts ? "layout class" : "page size"}`);
  setChildren(
    "reward-hint",
    `Expected ${getRewardUnit(report)} per page, for the best page of each.`,
    hasUncertainClass ? " An outlined bar has too little evidence." : "",
    ` The table counts every page that was served${isFiltered ? ", in any context" : ""}.`,
  );
  const bestClass = report.best_page.length ? report.ranking_class : null;
  renderRewardChart(summaries, bestClass);
  renderClassTable(summaries);
  renderPositionChart(summaries, bestClass);
}

function renderClassTable(summaries) {
  const rows = summaries.map(({ label, logged_pages: pageCount, logged_clicks: clickCount }) => [
    createIdElement(label),
    formatInteger(pageCount),
    pageCount ? formatNumber(clickCount / pageCount) : "–",
  ]);
  const columnNames = ["", "Pages served", "Logged clicks per page"];
  setChildren("class-table", ...(rows.length ? createTableRows(columnNames, rows) : []));
}

function renderRewardChart(summaries, bestClass) {
  if (!summaries.length) return renderPlaceholder("reward-chart", "No page can be served");
  const rewards = summaries.map((summary) => summary.net_reward);
  const barIndices = [...summaries.keys()];
  const colors = summaries.map((item) => getColor(item.class === bestClass ? "accent" : "muted"));
  const trace = {
    type: "bar",
    x: barIndices,
    y: rewards.map(({ value }) => value),
    width: Math.min(0.6, 0.15 * summaries.length),
    marker: {
      color: summaries.map((summary, index) =>
        summary.has_evidence ? colors[index] : getColor("surface"),
      ),
      line: { color: colors, width: 1 },
      cornerradius: 3,
    },
    error_y: buildErrorBars(rewards, getColor("text")),
    hoverinfo: "text",
    hovertext: summaries.map((summary) =>
      [
        `${formatClassLabel(summary)}: ${formatInterval(summary.net_reward, formatNumber)}`,
        ...(summary.has_evidence ? describeAds(summary) : ["Too little evidence to name a page"]),
      ].join("<br>"),
    ),
  };
  renderChart("reward-chart", [trace], {
    height: 170,
    hovermode: "x",
    xaxis: {
      range: [-0.5, summaries.length - 0.5],
      tickvals: barIndices,
      ticktext: summaries.map(formatClassLabel),
      showticklabels: summaries.length <= MAX_TICK_LABELS,
    },
    yaxis: { range: computeAxisRange(rewards) },
  });
}

/** Plots the classes with the highest expected reward. Only the first has error bars. */
function renderPositionChart(summaries, bestClass) {
  const topSummaries = summaries
    .filter((summary) => summary.position_multipliers.length > 1)
    .sort((left, right) => right.net_reward.value - left.net_reward.value)
    .slice(0, SECONDARY_COLORS.length + 1);
  if (!topSummaries.length)
    return renderPlaceholder("position-chart", "No page has more than one position");
  const colorNames =
    topSummaries[0].class === bestClass
      ? ["accent", ...SECONDARY_COLORS]
      : [...SECONDARY_COLORS, "text-secondary"];
  const colors = colorNames.map(getColor);
  const traces = topSummaries.map((summary, rank) => ({
    mode: "lines+markers",
    name: formatClassLabel(summary),
    x: summary.position_multipliers.map((_, index) => index + 1),
    y: summary.position_multipliers.map(({ value }) => value),
    line: { color: colors[rank], width: rank ? 1.5 : 2.5 },
    error_y: rank ? { visible: false } : buildErrorBars(summary.position_multipliers, colors[0]),
    hoverinfo: "text",
    hovertext: summary.position_multipliers.map(
      (effect) => `${formatClassLabel(summary)}: ${formatInterval(effect, formatPercent)}`,
    ),
  }));
  const pointEstimates = topSummaries.flatMap((summary) =>
    summary.position_multipliers.map(toPointInterval),
  );
  const range = computeAxisRange([...topSummaries[0].position_multipliers, ...pointEstimates]);
  renderChart("position-chart", traces.reverse(), {
    height: 280,
    showlegend: true,
    legend: { orientation: "h", traceorder: "reversed", x: 0, y: 0.04, yanchor: "bottom" },
    xaxis: { dtick: 1 },
    yaxis: { range, tickformat: ".0%" },
  });
}

const describeAds = ({ page, ad_impressions: impressions }) =>
  abbreviateIds(page, MAX_HOVER_LABEL_LENGTH).map(
    (label, index) => `${escapeLabel(label)}: ${formatCount(impressions[index], "impression")}`,
  );
const formatClassLabel = ({ label }) => escapeLabel(label);
const toPointInterval = ({ value }) => ({ value, low: value, high: value });
