// Entry point: view selection, the polling loop, and event listeners.

import {
  ApiError,
  buildCurlCommand,
  clearApiKey,
  fetchJson,
  hasApiKey,
  storeApiKey,
} from "./api.js";
import { fetchContextView } from "./context.js";
import { createIdElement, getElement, setChildren, setNotice, setVisible } from "./dom.js";
import { openExplanation } from "./explanation.js";
import { buildLink, parseLocation } from "./location.js";
import { renderHealth, renderSlotList } from "./overview.js";
import { markSlotStale, renderCharts, renderSlot } from "./slot.js";

const POLL_INTERVAL_MS = 2000;
const VIEW_IDS = ["login", "no-slots", "slots"];
const EXAMPLE_SLOT = { ads: ["a", "b", "c", "d"], max_size: 3 };

let pollTimer;
let latestRequestId = 0;
let slotOffset = 0;

async function refreshDashboard() {
  clearTimeout(pollTimer);
  const requestId = ++latestRequestId;
  const [{ value: data, reason: error }] = await Promise.allSettled([fetchDashboardData()]);
  if (requestId !== latestRequestId) return; // superseded by a later request
  if (error?.isAuthError) return showLoginForm();
  if (!document.hidden) pollTimer = setTimeout(refreshDashboard, POLL_INTERVAL_MS);
  if (error) renderError(error);
  else renderDashboard(data);
}

async function fetchDashboardData() {
  const { slotName: selectedName, filter } = parseLocation();
  const search = getElement("slot-search").value;
  const overview = await fetchJson("overview", { search, offset: slotOffset });
  const slotName = selectedName ?? overview.slots[0]?.name;
  const parameters = { name: slotName, days: getElement("period").value || null };
  const slot = slotName && (await fetchSlot(parameters));
  const contextView = slot && filter ? await fetchContextView(parameters, filter) : null;
  return { overview, slotName, slot, contextView };
}

/** Resolves to null if the service rejects the slot's name. */
async function fetchSlot(parameters) {
  try {
    return await fetchJson("slot", parameters);
  } catch (error) {
    if (!error.isRejection) throw error;
    return null;
  }
}

function renderDashboard({ overview, slotName, slot, contextView }) {
  if (slotName && !parseLocation().slotName) history.replaceState(null, "", buildLink(slotName));
  document.title = slotName ? `${slotName} · sortucb` : "sortucb";
  showView(overview.slot_count ? "slots" : "no-slots");
  setChildren("create-slot-command", buildCurlCommand("PUT", "slots/home", EXAMPLE_SLOT));
  renderHealth(overview);
  renderSlotList(overview, slotName);
  getElement("slot-list").classList.remove("stale");
  const message = slotName && !slot ? ["There is no slot ", createIdElement(slotName), "."] : [];
  setNotice("slot-not-found", ...message);
  setVisible("slot", slot);
  if (slot) renderSlot(slot, contextView);
}

function renderError(error) {
  const cause =
    error instanceof ApiError ? `returned an error: ${error.message}` : "is not responding";
  setChildren("health");
  setNotice("error-banner", `The service ${cause}. The displayed data is stale.`);
  getElement("slot-list").classList.add("stale");
  markSlotStale();
}

function showSlotsFrom(offset) {
  slotOffset = offset;
  getElement("slot-list").scrollTo(0, 0);
  refreshDashboard();
}

function showLoginForm() {
  setVisible("login-error", hasApiKey());
  clearApiKey();
  setChildren("health");
  setNotice("error-banner");
  showView("login");
  getElement("api-key").focus();
}

function showView(activeViewId) {
  for (const viewId of VIEW_IDS) setVisible(viewId, viewId === activeViewId);
  setVisible("clear-key", hasApiKey());
}

getElement("login").addEventListener("submit", (event) => {
  event.preventDefault();
  storeApiKey(getElement("api-key").value.trim());
  event.target.reset();
  refreshDashboard();
});
getElement("clear-key").addEventListener("click", () => {
  clearApiKey();
  location.reload();
});
getElement("toggle-ads").addEventListener("click", () => {
  getElement("report").classList.toggle("expanded");
  renderCharts();
});
getElement("slot-search").addEventListener("input", () => showSlotsFrom(0));
for (const id of ["previous-slots", "next-slots"])
  getElement(id).addEventListener("click", ({ target }) => showSlotsFrom(Number(target.value)));
getElement("slot").addEventListener("click", ({ target }) => {
  const button = target.closest("[data-ad]");
  if (button) openExplanation(button.dataset.ad);
});
getElement("ad-search").addEventListener("submit", (event) => {
  event.preventDefault();
  openExplanation(getElement("ad-id").value);
});
getElement("context-filter").addEventListener("change", ({ target }) => {
  location.hash = target.value;
});
getElement("period").addEventListener("change", refreshDashboard);
addEventListener("hashchange", refreshDashboard);
addEventListener("resize", renderCharts);
document.addEventListener("visibilitychange", refreshDashboard);
refreshDashboard();
