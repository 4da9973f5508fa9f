// Number, date and label formatting.

const createNumberFormatter = (options) => new Intl.NumberFormat("en", options).format;

export const formatInteger = createNumberFormatter({ maximumFractionDigits: 0 });
export const formatNumber = createNumberFormatter({ maximumSignificantDigits: 3 });
export const formatAmount = createNumberFormatter({
  maximumFractionDigits: 0,
  maximumSignificantDigits: 3,
  roundingPriority: "morePrecision",
});
export const formatCompact = createNumberFormatter({
  notation: "compact",
  maximumSignificantDigits: 3,
});
export const formatPercent = createNumberFormatter({
  style: "percent",
  maximumSignificantDigits: 3,
});
export const formatSignedPercent = createNumberFormatter({
  style: "percent",
  maximumFractionDigits: 0,
  maximumSignificantDigits: 2,
  roundingPriority: "morePrecision",
  signDisplay: "exceptZero",
});
export const formatTimestamp = new Intl.DateTimeFormat("en-GB", {
  dateStyle: "medium",
  timeStyle: "medium",
}).format;

/** Use a fixed number of decimals, derived from `maxValue`, so that table columns align. */
export function createPercentFormatter(maxValue) {
  const decimalCount =
    maxValue > 0 ? Math.min(4, Math.max(1, -Math.floor(Math.log10(maxValue)))) : 1;
  return createNumberFormatter({
    style: "percent",
    minimumFractionDigits: decimalCount,
    maximumFractionDigits: decimalCount,
  });
}

export const formatCount = (count, noun) =>
  `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatBounds = ({ low, high }, formatValue) =>
  `${formatValue(low)} to ${formatValue(high)}`;
export const formatInterval = (interval, formatValue) =>
  `${formatValue(interval.value)} (${formatBounds(interval, formatValue)})`;

/** `pageClass` is a page size (a number) or a layout class (a string). */
export const formatPageClass = (pageClass) =>
  typeof pageClass === "number" ? formatCount(pageClass, "ad") : pageClass;
export const describeClassPages = (pageClass) =>
  typeof pageClass === "number" ? `pages of ${formatPageClass(pageClass)}` : `${pageClass} pages`;

/** Without click values or costs, a page's reward is its click count. */
export const getRewardUnit = (report) => (report.has_prices ? "value" : "clicks");
