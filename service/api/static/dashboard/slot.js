// The slot view: its notices and best page, and the data that each section receives.

import { renderAds } from "./ads.js";
import { buildCurlCommand } from "./api.js";
import { renderPageClasses } from "./classes.js";
import { renderContext } from "./context.js";
import {
  createAdButton,
  createElement,
  createIdElement,
  getElement,
  setChildren,
  setNotice,
  setVisible,
} from "./dom.js";
import { renderExperiment } from "./experiment.js";
import {
  describeClassPages,
  formatCount,
  formatInteger,
  formatInterval,
  formatNumber,
  formatPercent,
  formatTimestamp,
  getRewardUnit,
} from "./format.js";
import { PHASE_LABELS, renderPhases } from "./phases.js";
import { describeMissingLift, renderTiles } from "./tiles.js";
import { renderRevenueChart, renderTimeSeries } from "./timeseries.js";

const EMPTY_HISTORY = { report: null, phase_changes: [], snapshots: [], days: [] };

let renderedSlot = {};
let renderedContextView = null;

/** While a store is unavailable, the slot's last values from it are displayed as stale. */
export function renderSlot(slot, contextView) {
  const previous = renderedSlot.name === slot.name ? renderedSlot : {};
  const history = slot.history ?? previous.history ?? EMPTY_HISTORY;
  const totals = slot.totals ?? previous.totals ?? history.snapshots.at(-1);
  const staleness = { totals: !slot.totals, history: !slot.history };
  const isStale = staleness.totals || staleness.history;
  const updatedAt = isStale ? previous.updatedAt : Date.now();
  renderedSlot = { ...slot, history, totals, updatedAt };
  renderedContextView = contextView;
  const { report } = history;
  const filtered = contextView?.data;

  setChildren("slot-name", slot.name);
  setChildren("slot-settings", describeSettings(slot));
  setNotice("stale-notice", ...(isStale ? [describeStaleness(updatedAt)] : []));
  for (const id of ["experiment", "report", "phases-card"])
    getElement(id).classList.toggle("stale", staleness.history);
  setNotice("no-active-ads", ...(slot.active_ad_count ? [] : [describeInactiveSlot(slot)]));
  renderExperiment(report?.experiment, slot.treatment_share);
  renderContext(slot.name, report?.features ?? [], contextView);
  const isFiltered = Boolean(filtered);
  renderTiles({
    slot: renderedSlot,
    totals: filtered?.totals ?? totals,
    report,
    isFiltered,
    staleness,
  });
  renderPhases(history.phase_changes);
  setNotice("reversal", ...createReversalNotice(report?.reversal));
  setChildren("select-command", buildCurlCommand("POST", "select", { slot: slot.name }));
  setVisible("no-traffic", totals?.decisions === 0);
  setVisible("report", report && totals?.decisions > 0);
  const message = slot.history ? "The first report is pending" : "No report: SQL is unavailable";
  setNotice("no-report", ...(report || totals?.decisions === 0 ? [] : [message]));
  const footer = report && `Report as of ${formatTimestamp(report.at)}. All intervals are 95%.`;
  setChildren("report-time", footer ?? "");
  if (report) renderBestPage(filtered?.report ?? report, isFiltered);
  renderCharts();
}

export function markSlotStale() {
  if (renderedSlot.name)
    renderSlot({ ...renderedSlot, totals: null, history: null }, renderedContextView);
}

/** Render the charts of the most recently rendered slot at the current width. */
export function renderCharts() {
  if (getElement("report").clientWidth === 0) return;
  const { history, layout_count: layoutCount } = renderedSlot;
  const filtered = renderedContextView?.data;
  const { report, days } = filtered ?? history;
  renderAds(report, Boolean(filtered));
  renderPageClasses(report, layoutCount > 0, Boolean(filtered));
  renderRevenueChart(days);
  const liftPlaceholder = describeMissingLift(renderedSlot, history.report);
  renderTimeSeries(history.snapshots, history.phase_changes, liftPlaceholder);
}

function renderBestPage(report, isFiltered) {
  const { best_page: ads, best_net_reward: reward, classes, ranking_class: bestClass } = report;
  const impressions = classes.find((summary) => summary.class === bestClass)?.ad_impressions;
  const items = ads.map((ad, index) =>
    createElement(
      "li",
      {},
      createAdButton(ad),
      createElement("small", {}, formatCount(impressions[index], "impression")),
    ),
  );
  setChildren("best-page", ...items);
  if (!reward) {
    setChildren("recommendation", "No best page yet");
    setChildren("best-page-reward", "There is too little evidence to name one.");
    return;
  }
  const hasLayout = ads.length && typeof bestClass === "string";
  setChildren(
    "recommendation",
    `Show ${ads.length ? formatCount(ads.length, "ad") : "no ads"}`,
    ...(hasLayout ? [" as ", createIdElement(bestClass)] : []),
  );
  setChildren(
    "best-page-reward",
    `Expected ${getRewardUnit(report)} per page: ${formatInterval(reward, formatNumber)}.`,
    isFiltered ? " Impressions are of all requests." : "",
    report.features.some(({ effects }) => effects.length)
      ? " This is the best single page for all requests; the policy selects one for each context."
      : "",
  );
}

function describeSettings(slot) {
  const { active_ad_count: activeCount, layout_count: layoutCount, holdout } = slot;
  const pausedCount = slot.ad_count - activeCount;
  const holdoutShare = holdout === "auto" ? "automatic" : formatPercent(holdout);
  const parts = [
    slot.policy,
    formatCount(activeCount, "active ad"),
    pausedCount && `${formatInteger(pausedCount)} paused`,
    layoutCount && formatCount(layoutCount, "layout"),
    holdout ? `${holdoutShare} holdout` : "no holdout",
    slot.phase && `phase: ${PHASE_LABELS[slot.phase].toLowerCase()}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

const describeStaleness = (updatedAt) =>
  `Greyed figures are stale${updatedAt ? `: last updated ${formatTimestamp(updatedAt)}` : ""}.`;
const describeInactiveSlot = ({ ad_count: adCount }) =>
  `${adCount ? "Every ad is paused" : "This slot has no ads"}, so the policy serves empty pages.`;

function createReversalNotice(reversal) {
  if (!reversal) return [];
  const { ad, other_ad: otherAd, p_value: pValue } = reversal;
  return [
    createElement("strong", {}, "The data contradict order preservation. "),
    createIdElement(ad),
    " ranks above ",
    createIdElement(otherAd),
    " on ",
    createElement("bdi", {}, describeClassPages(reversal.higher_in_class)),
    ", and below it on ",
    createElement("bdi", {}, describeClassPages(reversal.lower_in_class)),
    ` (p ${pValue < 0.001 ? "< 0.001" : `= ${formatNumber(pValue)}`}).`,
    " A policy that uses one ranking for all pages may converge to a suboptimal page.",
  ];
}
