// The dialog that explains why an ad is or is not shown.

import { fetchJson } from "./api.js";
import { createElement, createIdElement, getElement, setChildren } from "./dom.js";
import {
  describeClassPages,
  formatInteger,
  formatInterval,
  formatNumber,
  formatPercent,
} from "./format.js";
import { parseLocation } from "./location.js";

const REASONS = {
  paused: "This ad is paused, so the policy does not select it.",
  removed: "This ad was removed from the slot.",
  never_eligible: "The candidates and exclusions of every sampled request ruled this ad out.",
  too_little_evidence: "There is too little evidence to name a best page.",
  on_best_page: "This ad is on the best page.",
  outranked: "Other ads earn more, so this ad is not on the best page.",
};

let latestRequestId = 0;

export async function openExplanation(ad) {
  const { slotName, filter } = parseLocation();
  const requestId = ++latestRequestId;
  setChildren("explanation-title", createIdElement(ad));
  setChildren("explanation-reason", "Loading…");
  setChildren("explanation-fields");
  getElement("explanation").showModal();
  const [{ value: explanation, reason: error }] = await Promise.allSettled([
    fetchJson("explanation", { name: slotName, ad, ...filter }),
  ]);
  if (requestId !== latestRequestId) return; // superseded by a later request
  if (error) return setChildren("explanation-reason", `No explanation: ${error.message}`);
  setChildren("explanation-reason", REASONS[explanation.reason]);
  const fields = listFields(explanation, filter).flatMap(([label, value]) => [
    createElement("dt", {}, label),
    createElement("dd", {}, value),
  ]);
  setChildren("explanation-fields", ...fields);
}

function listFields(explanation, filter) {
  const { eligible_share: eligibleShare, entry_bid: entryBid, rank } = explanation;
  const formatField = (name) =>
    (explanation.estimated_fields.includes(name) ? "about " : "") +
    formatInteger(explanation[name]);
  return [
    ...(filter ? [["Context", `${filter.feature} = ${filter.value}`]] : []),
    ["Status", explanation.status],
    ["Eligible requests", eligibleShare === null ? "–" : formatPercent(eligibleShare)],
    ["Impressions", formatField("impressions")],
    ["Clicks", formatField("clicks")],
    [
      `CTR on ${describeClassPages(explanation.ctr_class)}, adjusted for position and audience`,
      formatInterval(explanation.ctr, formatPercent),
    ],
    ["Rank", rank === null ? "–" : formatInteger(rank)],
    ["Mean bid per click", formatNumber(explanation.mean_bid)],
    ["Lowest bid for the best page", entryBid === null ? "none" : formatNumber(entryBid)],
  ];
}
