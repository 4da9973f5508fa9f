// The comparison with the caller's baseline: shadow mode, or the verdict of the A/B test.

import { createTableRows, getElement, setChildren, setVisible } from "./dom.js";
import {
  formatAmount,
  formatInteger,
  formatInterval,
  formatPercent,
  formatSignedPercent,
} from "./format.js";

const HEADLINES = {
  better: "Better than your baseline",
  worse: "Worse than your baseline",
  too_early: "Too early to compare with your baseline",
  shadow: "Shadow mode",
  no_control: "Full traffic, with no control group",
};

/** `experiment` is null if no request has had a baseline. */
export function renderExperiment(experiment, treatmentShare) {
  setVisible("experiment", experiment);
  if (!experiment) return;
  const verdict = selectVerdict(experiment, treatmentShare);
  getElement("experiment").dataset.verdict = verdict;
  setChildren("verdict", HEADLINES[verdict]);
  setChildren("experiment-lift", describeLift(experiment, verdict));
  setChildren("experiment-hint", describeShares(treatmentShare, experiment.differing_share));
  const rows = [
    ["sortucb", experiment.treatment],
    ["Baseline", experiment.control],
  ].map(([label, { decisions, clicks, revenue }]) => [
    label,
    formatInteger(decisions),
    formatInteger(clicks),
    formatAmount(revenue),
  ]);
  setChildren("experiment-groups", ...createTableRows(["", "Pages", "Clicks", "Revenue"], rows));
}

function selectVerdict({ lift, verdict }, treatmentShare) {
  if (lift) return verdict;
  if (treatmentShare === 0) return "shadow";
  return treatmentShare === 1 ? "no_control" : verdict;
}

function describeLift({ lift, click_lift: clickLift }, verdict) {
  if (verdict === "shadow") return "Set treatment_share above 0 to start an A/B test.";
  if (verdict === "no_control") return "Set treatment_share below 1 to measure the lift.";
  if (!lift) return "The groups have too few clicks for an estimate.";
  const clickText = clickLift ? ` Clicks: ${formatInterval(clickLift, formatSignedPercent)}.` : "";
  return `Revenue per request: ${formatInterval(lift, formatSignedPercent)}.${clickText}`;
}

function describeShares(treatmentShare, differingShare) {
  const assignment = treatmentShare
    ? `${formatPercent(treatmentShare)} of the requests with a baseline now get sortucb's page.`
    : "Every request with a baseline now gets that baseline, and sortucb learns from its clicks.";
  if (differingShare === null) return assignment;
  return `${assignment} The two pages differed for ${formatPercent(differingShare)} of requests.`;
}
