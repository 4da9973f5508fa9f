// The top-ranked ads: the ranking chart, and the table of observed CTR by page class.

import { MAX_CLASS_LABEL_LENGTH, abbreviateIds } from "./abbreviation.js";
import {
  createAdButton,
  createElement,
  createIdElement,
  getElement,
  setChildren,
  setVisible,
} from "./dom.js";
import { openExplanation } from "./explanation.js";
import {
  createPercentFormatter,
  describeClassPages,
  formatCount,
  formatInteger,
  formatInterval,
  formatNumber,
  formatPageClass,
  formatPercent,
} from "./format.js";
import {
  buildErrorBars,
  computeAxisRange,
  escapeLabel,
  getColor,
  renderChart,
  renderPlaceholder,
} from "./plot.js";

const COLLAPSED_AD_COUNT = 10;
const ROW_HEIGHT_PX = 26; // equals the row height of #ctr-table in slot.css
const MIN_RELIABLE_IMPRESSIONS = 100;

export function renderAds(report, isFiltered) {
  const { ranking, active_ad_count: activeAdCount } = report;
  const isExpanded = getElement("report").classList.contains("expanded");
  const ads = isExpanded ? ranking : ranking.slice(0, COLLAPSED_AD_COUNT);
  const metricName = report.has_prices ? "Value per impression" : "CTR";
  const truncationNote =
    ads.length < activeAdCount ? ` The best ${ads.length} of ${formatInteger(activeAdCount)}.` : "";
  setChildren(
    "ranking-hint",
    `${metricName} on `,
    createElement("bdi", {}, describeClassPages(report.ranking_class)),
    `, adjusted for position and audience, so it differs from observed CTR.${truncationNote}`,
  );
  setChildren(
    "ctr-table-hint",
    `Not adjusted for position${isFiltered ? ", and over all requests" : ""}. `,
    `Grey values have under ${MIN_RELIABLE_IMPRESSIONS} impressions. `,
    "Select an ad to see why it is or is not shown.",
  );
  const maxLabelLength = getElement("ranking-chart").clientWidth < 400 ? 18 : 26;
  const labels = abbreviateIds(
    ads.map(({ ad }) => ad),
    maxLabelLength,
  );
  setChildren("toggle-ads", `Show the best ${isExpanded ? COLLAPSED_AD_COUNT : ranking.length}`);
  setVisible("toggle-ads", ranking.length > COLLAPSED_AD_COUNT);
  renderRankingChart(ads, labels, report);
  renderCtrTable(ads, labels, report.class_names);
}

function renderRankingChart(ads, labels, { has_prices: hasPrices, best_page: bestPage }) {
  if (!ads.length) return renderPlaceholder("ranking-chart", "No ad is active");
  const rewards = ads.map(({ ctr, value }) => ({
    value: ctr.value * value,
    low: ctr.low * value,
    high: ctr.high * value,
  }));
  const rowIndices = [...ads.keys()];
  const trace = {
    mode: "markers",
    x: rewards.map(({ value }) => value),
    y: rowIndices,
    customdata: ads.map(({ ad }) => ad),
    error_x: buildErrorBars(rewards, getColor("muted")),
    marker: {
      size: 9,
      color: ads.map(({ ad }) => getColor(bestPage.includes(ad) ? "accent" : "text-secondary")),
    },
    hoverinfo: "text",
    hovertext: ads.map(({ ctr, value }, index) =>
      [
        escapeLabel(labels[index]),
        `Adjusted CTR ${formatInterval(ctr, formatPercent)}`,
        ...(hasPrices ? [`${formatNumber(value)} per click`] : []),
      ].join("<br>"),
    ),
  };
  const layout = {
    height: (ads.length + 1) * ROW_HEIGHT_PX,
    margin: { l: 8, r: 16, t: ROW_HEIGHT_PX, b: 0 },
    hovermode: "y",
    xaxis: {
      side: "top",
      showgrid: true,
      range: computeAxisRange(rewards),
      tickformat: hasPrices ? "" : "~%",
      nticks: 6,
    },
    yaxis: {
      range: [ads.length - 0.5, -0.5],
      showgrid: false,
      tickvals: rowIndices,
      ticktext: labels.map(escapeLabel),
      tickfont: { color: getColor("text") },
    },
  };
  renderChart("ranking-chart", [trace], layout, ({ customdata: ad }) => openExplanation(ad));
}

/** Omits the column of a page class in which none of `ads` has an impression. */
function renderCtrTable(ads, labels, pageClasses) {
  const dimension = typeof pageClasses[0] === "number" ? "page size" : "layout class";
  setChildren("ctr-table-title", `Observed CTR by ad and ${dimension}`);
  const classLabels = abbreviateIds(pageClasses.map(formatPageClass), MAX_CLASS_LABEL_LENGTH);
  const classIndices = [...pageClasses.keys()].filter((classIndex) =>
    ads.some((ad) => ad.impressions[classIndex] > 0),
  );
  const rows = ads.map((ad) =>
    classIndices.map((index) => ({ impressions: ad.impressions[index], clicks: ad.clicks[index] })),
  );
  const reliableCells = rows.flat().filter((cell) => cell.impressions >= MIN_RELIABLE_IMPRESSIONS);
  const maxCtr = Math.max(0, ...reliableCells.map((cell) => cell.clicks / cell.impressions));
  const formatCtr = createPercentFormatter(maxCtr);
  setChildren(
    "ctr-table",
    createRow(
      createElement("td", {}),
      classIndices.map((index) => createColumnHeader(pageClasses[index], classLabels[index])),
    ),
    ...rows.map((cells, rowIndex) =>
      createRow(
        createElement("th", { scope: "row" }, createAdButton(ads[rowIndex].ad, labels[rowIndex])),
        cells.map((cell) => createCtrCell(cell, maxCtr, formatCtr)),
      ),
    ),
  );
}

const createRow = (firstCell, cells) => createElement("tr", {}, firstCell, ...cells);
const createColumnHeader = (pageClass, label) =>
  createElement("th", { scope: "col", title: formatPageClass(pageClass) }, createIdElement(label));

function createCtrCell({ impressions, clicks }, maxCtr, formatCtr) {
  const title = `${formatCount(clicks, "click")} in ${formatCount(impressions, "impression")}`;
  const text = impressions ? formatCtr(clicks / impressions) : "–";
  const cell = createElement("td", { title }, text);
  if (impressions < MIN_RELIABLE_IMPRESSIONS) cell.className = "small-sample";
  else cell.style.setProperty("--intensity", maxCtr && clicks / impressions / maxCtr);
  return cell;
}
