// Makes text safe to show: nothing in it can reorder what is around it, or hide in it.

const HIDDEN = String.raw`[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\u2800]`;
const EMOJI_STYLE = String.raw`(?<=\p{Extended_Pictographic})\ufe0f`;
const JOINER = String.raw`(?<=[^\0-\x7f])[\u200c\u200d](?=[^\0-\x7f])`;

/** @param {string} kept */
const hiddenExcept = (kept) => new RegExp(`(?:(?!${EMOJI_STYLE}|${kept})${HIDDEN}){1,64}`, "gu");

/** A name has no line breaks, code keeps its layout, and prose keeps the joiners that some scripts need too. */
const PATTERNS = {
  name: hiddenExcept("(?!)"),
  code: hiddenExcept(String.raw`[\t\n]`),
  prose: hiddenExcept(String.raw`[\t\n]|${JOINER}`),
};

/** Past this many in one text, escapes are still written out, but get no element of their own. */
const MOST_MARKS = 300;

/** @type {Record<string, string>} */
const SHORT_ESCAPES = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/** @param {string} hidden */
function escape(hidden) {
  return Array.from(hidden, (one) => SHORT_ESCAPES[one] ?? `\\u{${one.codePointAt(0)?.toString(16)}}`).join("");
}

/**
 * For a place that takes no elements, such as an attribute or the title.
 * @param {string} text
 */
export function printable(text) {
  return text.replace(PATTERNS.name, escape);
}

/**
 * The text as nodes, with each hidden character as a marked escape.
 * @param {string} text
 * @param {keyof typeof PATTERNS} [kind]
 */
export function visible(text, kind = "name") {
  const nodes = document.createDocumentFragment();
  let [copied, marks] = [0, 0];
  for (const found of text.matchAll(PATTERNS[kind])) {
    if (++marks > MOST_MARKS) break;
    const mark = document.createElement("span");
    mark.className = "escape";
    mark.title = "A character that would not be seen";
    mark.textContent = escape(found[0]);
    nodes.append(text.slice(copied, found.index), mark);
    copied = found.index + found[0].length;
  }
  nodes.append(text.slice(copied).replace(PATTERNS[kind], escape));
  return nodes;
}

/**
 * Where to cut the text at or just before `at`, so that no character is split.
 * @param {string} text
 * @param {number} at
 */
export function boundary(text, at) {
  return (text.codePointAt(at - 1) ?? 0) > 0xffff ? at - 1 : at;
}

/**
 * The start of a text, for a list whose entries lead to the whole.
 * @param {string} text
 */
export function shorten(text, most = 160) {
  return text.length > most ? `${text.slice(0, boundary(text, most))}…` : text;
}
