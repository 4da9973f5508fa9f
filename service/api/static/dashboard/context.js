// The context filter, and each feature's effects and best pages.

import { fetchJson } from "./api.js";
import {
  createAdButton,
  createElement,
  createIdElement,
  createTableRows,
  getElement,
  setChildren,
  setVisible,
} from "./dom.js";
import { formatAmount, formatCount, formatInteger } from "./format.js";
import { buildLink } from "./location.js";

const CONTEXT_VIEW_TTL_MS = 15_000; // a worker computes this view, so it is polled less often
const EFFECT_LABELS = { ctr: "the overall CTR", size: "the CTR by size", ads: "single ads' CTRs" };
const formatList = (items) => new Intl.ListFormat("en").format(items);
const formatValue = (value) => (value === "" ? "(empty)" : value);

let cachedView = {};

/** Resolves to `{filter, data, errorMessage}`. After an error, `data` is stale or undefined. */
export async function fetchContextView(parameters, filter) {
  const key = JSON.stringify([parameters, filter]);
  const previous = cachedView.key === key ? cachedView : {};
  if (Date.now() < previous.expiresAt) return previous;
  try {
    const data = await fetchJson("context", { ...parameters, ...filter });
    cachedView = { key, filter, data, expiresAt: Date.now() + CONTEXT_VIEW_TTL_MS };
    return cachedView;
  } catch (error) {
    return { filter, data: previous.data, errorMessage: error.message };
  }
}

export function renderContext(slotName, features, contextView) {
  setVisible("context-row", features.length || contextView);
  setVisible("features-card", features.length && !contextView?.data);
  renderFilter(slotName, features, contextView?.filter);
  setChildren("context-hint", describeFilter(contextView));
  const sorted = features.toSorted((left, right) => right.effects.length - left.effects.length);
  setChildren("features", ...sorted.map((feature) => createFeatureSection(slotName, feature)));
}

function renderFilter(slotName, features, selectedFilter) {
  const filters = features.flatMap(({ feature, values }) =>
    values.filter(({ value }) => value !== null).map(({ value }) => ({ feature, value })),
  );
  const labelsByLink = new Map(
    [...filters, ...(selectedFilter ? [selectedFilter] : [])].map((filter) => [
      buildLink(slotName, filter),
      `${filter.feature} = ${formatValue(filter.value)}`,
    ]),
  );
  const options = [[buildLink(slotName), "All requests"], ...labelsByLink].map(([value, label]) =>
    createElement("option", { value }, label),
  );
  setChildren("context-filter", ...options);
  getElement("context-filter").value = buildLink(slotName, selectedFilter);
}

function describeFilter(contextView) {
  if (!contextView) return "";
  const { data, errorMessage } = contextView;
  if (!errorMessage) return "Filters the counts, the revenue, the best page and the estimates.";
  return `${data ? "The filtered data is stale" : "The filter is not applied"}: ${errorMessage}`;
}

function createFeatureSection(slotName, { feature, effects, value_count: valueCount, values }) {
  const effectText = effects.length
    ? ` matters: it changes ${formatList(effects.map((effect) => EFFECT_LABELS[effect]))}.`
    : " has no detectable effect so far.";
  const truncationNote =
    values.length < valueCount
      ? ` The most frequent ${values.length} of ${formatInteger(valueCount)} values:`
      : "";
  const rows = values.map(({ value, decisions, revenue, best_page: bestPage }) => [
    value === null ? "(not sent)" : createFilterLink(slotName, { feature, value }),
    bestPage ? formatCount(bestPage.length, "ad") : "–",
    bestPage?.map((ad) => createAdButton(ad)) ?? "Too little evidence",
    formatInteger(decisions),
    formatAmount(revenue),
  ]);
  const tableRows = createTableRows(["", "Show", "Best page", "Pages", "Revenue"], rows);
  return createElement(
    "div",
    { className: "scroll-container" },
    createElement("h3", {}, createIdElement(feature), effectText, truncationNote),
    createElement("table", { className: "data" }, ...tableRows),
  );
}

function createFilterLink(slotName, filter) {
  const href = buildLink(slotName, filter);
  return createElement("a", { href }, createIdElement(formatValue(filter.value)));
}
