// The summary tiles of a slot.

import { createElement, setChildren } from "./dom.js";
import {
  formatAmount,
  formatBounds,
  formatCount,
  formatInteger,
  formatInterval,
  formatNumber,
  formatPercent,
  formatSignedPercent,
} from "./format.js";

const MISSING_VALUE = "–";

/** The lift and the regret exist only for all requests, so a filtered view omits them. */
export function renderTiles({ slot, totals, report, isFiltered, staleness }) {
  const { decisions, impressions, clicks } = totals ?? {};
  const revenue = (isFiltered ? totals.revenue : report?.revenue) ?? null;
  const countTiles = [
    [
      "Pages served",
      totals && formatInteger(decisions),
      totals && formatCount(impressions, "impression"),
    ],
    [
      "CTR",
      impressions > 0 && formatPercent(clicks / impressions),
      totals && formatCount(clicks, "click"),
    ],
  ];
  const reportTiles = [
    ["Revenue", revenue !== null && formatAmount(revenue), "clicks times their value"],
    ...(isFiltered ? [] : describeEstimates(slot, report)),
  ];
  setChildren(
    "tiles",
    ...countTiles.map((tile) => createTile(...tile, staleness.totals)),
    ...reportTiles.map((tile) => createTile(...tile, staleness.history)),
  );
}

export function describeMissingLift({ holdout }, { gain }) {
  if (gain) return `A gain of ${formatInterval(gain, formatNumber)} per page`;
  return holdout ? "Too few clicks on random pages" : "This slot has no holdout";
}

function describeEstimates(slot, report) {
  const { lift, estimated_regret: regret, has_prices: hasPrices } = report ?? {};
  // Bids and earlier prices do not set `has_prices`, but they are in the regret.
  const hasBids = slot.history.days.some(({ clicks, revenue }) => revenue !== clicks);
  const regretCause = slot.holdout ? "learning and holdout" : "learning";
  return [
    [
      "Lift over holdout",
      lift && formatSignedPercent(lift.value),
      lift
        ? `${formatBounds(lift, formatSignedPercent)} over random pages`
        : report && describeMissingLift(slot, report),
    ],
    [
      "Estimated regret",
      report && formatNumber(regret),
      report && `${hasPrices || hasBids ? "value" : "clicks"} lost to ${regretCause}`,
    ],
  ];
}

function createTile(label, value, caption, isStale) {
  return createElement(
    "div",
    { className: isStale ? "card stale" : "card" },
    createElement("dt", {}, label, isStale && value ? " (stale)" : ""),
    createElement("dd", {}, value || MISSING_VALUE),
    createElement("dd", { className: "hint" }, caption ?? ""),
  );
}
