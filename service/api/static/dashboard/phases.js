// The slot's changes of phase or policy.

import { createElement, setChildren, setVisible } from "./dom.js";
import { formatInteger, formatTimestamp } from "./format.js";

export const PHASE_LABELS = {
  elimination: "Finding the best ads",
  sorting: "Ordering the best ads",
  ucb: "Choosing the page size",
};
const PHASE_DESCRIPTIONS = {
  elimination: "Tries many ads, and drops the weak ones.",
  sorting: "Compares the remaining ads with each other.",
  ucb: "Serves the top ads, and mostly the best number of them.",
};

export function renderPhases(phaseChanges) {
  setVisible("phases-card", phaseChanges.length);
  setChildren("phases", ...phaseChanges.map(createPhaseItem));
}

function createPhaseItem({ at, decisions, policy, phase }, index, phaseChanges) {
  const isNewPolicy = index > 0 && phaseChanges[index - 1].policy !== policy;
  const phaseLabel = phase && `${PHASE_LABELS[phase]} (${phase})`;
  const label = [(isNewPolicy || !phase) && policy, phaseLabel].filter(Boolean).join(": ");
  const start = `From page ${formatInteger(decisions + 1)}, ${formatTimestamp(at)}`;
  return createElement(
    "li",
    { ariaCurrent: index === phaseChanges.length - 1 ? "step" : null },
    createElement("strong", {}, label),
    createElement("small", {}, PHASE_DESCRIPTIONS[phase] ?? "This policy has no phases."),
    createElement("small", {}, start),
  );
}
