// Store health indicators, and the slot list.

import {
  createElement,
  createIdElement,
  getElement,
  setChildren,
  setNotice,
  setVisible,
} from "./dom.js";
import {
  formatCompact,
  formatCount,
  formatInteger,
  formatNumber,
  formatPercent,
} from "./format.js";
import { buildLink } from "./location.js";

const ARCHIVE_LAG_THRESHOLD_S = 60; // equals the threshold of the SortucbArchiveLagging alert
const STORE_LABELS = { sql: "SQL", redis: "Redis" };
const OUTAGE_MESSAGES = {
  redis: "Redis is down: pages are served from cached plans, and feedback is rejected.",
  sql: "SQL is down: reports and history cannot be read, and slots cannot be changed.",
};

export function renderHealth({ stores, archive_lag_s: lagS }) {
  const indicators = Object.entries(stores).map(([store, isUp]) =>
    createIndicator(isUp, `${STORE_LABELS[store]} ${isUp ? "up" : "down"}`),
  );
  if (stores.redis) {
    const text = `Archive lag ${formatNumber(Math.round(lagS * 10) / 10)} s`;
    indicators.push(createIndicator(lagS < ARCHIVE_LAG_THRESHOLD_S, text));
  }
  setChildren("health", ...indicators);
  const unavailableStores = Object.keys(stores).filter((store) => !stores[store]);
  setNotice("error-banner", ...unavailableStores.map((store) => `${OUTAGE_MESSAGES[store]} `));
}

const createIndicator = (isHealthy, text) =>
  createElement("li", { className: isHealthy ? "healthy" : "unhealthy" }, text);

export function renderSlotList(overview, selectedName) {
  const { slots, slot_count: slotCount, match_count: matchCount, offset } = overview;
  const items = slots.map((slot) => createListItem(slot, slot.name === selectedName));
  setChildren("slot-list", ...items);
  const total = formatCount(slotCount, "slot");
  const endOffset = offset + slots.length;
  const isPaged = slots.length < matchCount;
  const range = isPaged ? `${formatInteger(offset + 1)}–${formatInteger(endOffset)} of ` : "";
  const caption = range + formatCount(matchCount, matchCount < slotCount ? "result" : "slot");
  setChildren("slot-count", matchCount === 0 ? `None of the ${total} matches.` : caption);
  for (const [id, targetOffset] of [
    ["previous-slots", offset - overview.page_size],
    ["next-slots", endOffset],
  ]) {
    setVisible(id, isPaged);
    getElement(id).value = targetOffset;
    getElement(id).disabled = targetOffset < 0 || targetOffset >= matchCount;
  }
}

function createListItem({ name, totals }, isSelected) {
  const details = [totals && `${formatCompact(totals.decisions)} pages`];
  if (totals?.impressions) details.push(`CTR ${formatPercent(totals.clicks / totals.impressions)}`);
  const link = createElement(
    "a",
    { href: buildLink(name), ariaCurrent: isSelected ? "page" : null },
    createIdElement(name),
    createElement("small", {}, details.filter(Boolean).join(" · ")),
  );
  return createElement("li", {}, link);
}
