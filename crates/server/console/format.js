// Words for numbers, sizes and times.

/** @type {[string, number][]} */
const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en");
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function count(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds */
export function span(seconds) {
  const [unit, length] = UNITS.find(([, length]) => seconds >= length * 0.995) ?? ["second", 1];
  return count(Math.round(seconds / length), unit);
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  if (milliseconds < 1000) return `${milliseconds} ms`;
  return milliseconds < 120000 ? `${(milliseconds / 1000).toFixed(1)} s` : span(milliseconds / 1000);
}

/** @param {number} time In seconds since 1970. */
export function relative(time) {
  const ahead = time - Date.now() / 1000;
  if (Math.abs(ahead) < 60) return ahead > 2 ? "in under a minute" : "just now";
  return ahead > 0 ? `in ${span(ahead)}` : `${span(-ahead)} ago`;
}

/** @param {number} time In seconds since 1970. */
export function minutesUntil(time) {
  return Math.max(Math.round((time - Date.now() / 1000) / 60), 0);
}

const DATES = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {number} time In seconds since 1970. */
export function date(time) {
  return DATES.format(time * 1000);
}

/** @param {string} name In snake case. */
export function sentenceCase(name) {
  return name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
}

/** @param {string} actor As the audit trail has it, with the id of its token. */
export function actorName(actor) {
  return actor.replace(/ \(tok_\w+\)$/, "");
}

/** @param {string} digest */
export function shortDigest(digest) {
  return digest.slice(0, 15);
}
