// Short labels for long ids, which remain distinct from each other.

export const MAX_CLASS_LABEL_LENGTH = 16;
const RETAINED_PREFIX_LENGTH = 3; // characters that precede the first difference

/** Return one label for each of `ids`. A label that would still repeat gets its number appended. */
export function abbreviateIds(ids, maxLength) {
  const labels = abbreviateGroup(
    ids.map((id) => [...id]),
    maxLength,
  );
  const isUnique = (label) => labels.indexOf(label) === labels.lastIndexOf(label);
  return labels.map((label, index) => (isUnique(label) ? label : `${label} (${index + 1})`));
}

/** `ids` are arrays of characters. Those whose labels collide lose their common prefix. */
function abbreviateGroup(ids, maxLength) {
  const labels = ids.map((id) => truncateMiddle(id, maxLength));
  for (const indices of Map.groupBy(ids.keys(), (index) => labels[index]).values()) {
    const group = indices.map((index) => ids[index]);
    const differenceIndex = group[0].findIndex((character, index) =>
      group.some((id) => id[index] !== character),
    );
    const start = differenceIndex - RETAINED_PREFIX_LENGTH;
    if (start <= 1) continue;
    const suffixes = group.map((id) => ["…", ...id.slice(start)]);
    abbreviateGroup(suffixes, maxLength).forEach((label, index) => {
      labels[indices[index]] = label;
    });
  }
  return labels;
}

function truncateMiddle(characters, maxLength) {
  if (characters.length <= maxLength) return characters.join("");
  const halfLength = maxLength / 2;
  return [...characters.slice(0, halfLength), "…", ...characters.slice(1 - halfLength)].join("");
}
