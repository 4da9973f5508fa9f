// The URL fragment holds the selected slot and the context filter, so that a view can be linked.

import { encodeParameters } from "./api.js";

/** `filter` is null, or `{feature, value}`. */
export const buildLink = (slotName, filter) =>
  `#${encodeParameters({ slot: slotName, ...filter })}`;

export function parseLocation() {
  const { slot, feature, value } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return { slotName: slot || null, filter: feature ? { feature, value: value ?? "" } : null };
}
