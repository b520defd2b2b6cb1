// Source text and diffs with line numbers. They are shown in pieces, so that a huge one cannot freeze the page.

import { el, fill } from "./dom.js";
import { count, sentenceCase } from "./format.js";
import { icon } from "./icons.js";
import { boundary, visible } from "./text.js";
import { badge, button, later, notice } from "./widgets.js";

/** @import { Content } from "./dom.js" */
/** @import { Change, FileText } from "./types.js" */
/** @typedef {{text: string, gutter: (string | number)[], style?: string}} Line */

const PIECE_LINES = 500;
const PIECE_CHARACTERS = 40000;
const FILES_AT_ONCE = 100;

/** How many changed files start unfolded. */
const OPEN_CHANGES = 10;

/** @param {Line} line */
function lineElement({ text, gutter, style = "" }) {
  // The numbers are drawn by the style sheet, so that they are not copied with the text.
  const numbers = gutter.map((label) => el("span", { class: "gutter", "data-label": label }));
  return el("div", `line ${style}`, numbers, el("span", "line-text", visible(text, "code")));
}

/** @param {Line[]} lines */
function inPieces(lines) {
  const [shown, rest] = [el("div", "lines"), el("div", "unshown")];
  const words = el("span");
  let next = 0;
  const showPiece = () => {
    let room = PIECE_CHARACTERS;
    for (const end = Math.min(next + PIECE_LINES, lines.length); next < end && room > 1;) {
      const line = lines[next];
      const text = line.text.slice(0, boundary(line.text, room));
      shown.append(lineElement({ ...line, text }));
      room -= text.length;
      if (text.length === line.text.length) next += 1;
      else lines[next] = { ...line, text: line.text.slice(text.length), gutter: line.gutter.map(() => "") };
    }
    fill(words, `Not shown yet: ${count(lines.length - next, "more line")}.`);
    if (next === lines.length) rest.remove();
  };
  fill(rest, icon("warning"), words, button("Show more", showPiece, "small"));
  const element = el("div", "code", shown, rest);
  showPiece();
  return element;
}

/**
 * @param {string} text
 * @param {string} [lineEnd]
 */
function linesOf(text, lineEnd = "\n") {
  const lines = text.split(lineEnd);
  if (lines.length > 1 && lines.at(-1) === "") lines.pop();
  return lines;
}

/** @param {string} text */
export function source(text) {
  const isCrlf = text.includes("\r\n") && !/(?<!\r)\n/.test(text);
  const lines = linesOf(text, isCrlf ? "\r\n" : "\n").map((line, index) => ({ text: line, gutter: [index + 1] }));
  return el("div", "", inPieces(lines), isCrlf && el("p", "code-note", "Its lines end with CR LF."));
}

/**
 * A command line. One of several lines is numbered, so that blank ones cannot hide its end.
 * @param {string} text
 */
export function command(text) {
  const lines = linesOf(text).map((line, index, all) => ({ text: line, gutter: [all.length > 1 ? index + 1 : "$"] }));
  return el("div", "card command", inPieces(lines));
}

/**
 * @param {string} hunks A unified diff with no file header.
 * @returns {Line[]}
 */
function diffLines(hunks) {
  let [before, after] = [0, 0];
  return linesOf(hunks).map((line) => {
    const text = line.slice(1);
    if (line.startsWith("+")) return { text, gutter: ["", after++, "+"], style: "added" };
    if (line.startsWith("-")) return { text, gutter: [before++, "", "−"], style: "removed" };
    if (line.startsWith(" ")) return { text, gutter: [before++, after++, ""] };
    const starts = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (starts) [before, after] = [Number(starts[1]), Number(starts[2])];
    return { text: line, gutter: ["", "", ""], style: "hunk" };
  });
}

/** @param {FileText} file */
export function fileText({ content, note }) {
  return [
    note && notice("warn", note),
    content === "" ? el("p", "code-note", "It is empty.") : content && source(content),
  ];
}

/**
 * A file that can be unfolded. Its content is built the first time that it is.
 * @param {string} path
 * @param {Content} details
 * @param {() => Content} build
 */
export function fileCard(path, details, build, isOpen = false) {
  const summary = el("summary", "", el("code", "file-name", path), details);
  const card = el("details", { class: "card file", open: isOpen }, summary);
  const unfold = () => card.append(el("div", "file-body", build()));
  if (isOpen) unfold();
  else card.addEventListener("toggle", unfold, { once: true });
  return card;
}

/**
 * As `fileCard`, for content that has to be fetched.
 * @param {string} path
 * @param {Content} details
 * @param {() => Promise<Content>} load
 */
export function remoteFileCard(path, details, load, isOpen = false) {
  return fileCard(path, details, () => later(load, ""), isOpen);
}

/**
 * @template T
 * @param {T[]} files
 * @param {(file: T, index: number) => HTMLElement} card
 */
export function fileList(files, card) {
  const [list, more] = [el("div", "files"), el("div", "more")];
  const showMore = () => {
    const start = list.childElementCount;
    const cards = files.slice(start, start + FILES_AT_ONCE).map((file, index) => card(file, start + index));
    list.append(...cards);
    const left = files.length - list.childElementCount;
    fill(more, left > 0 && button(`Show more (${count(left, "file")} left)`, showMore));
    if (start > 0) cards[0].querySelector("summary")?.focus();
  };
  showMore();
  return el("div", "stack", list, more);
}

/** @param {Change[]} changes */
export function changeList(changes) {
  return fileList(changes, ({ path, change, diff, note }, index) => {
    const lines = diff ? diffLines(diff) : [];
    const total = (/** @type {string} */ style) => lines.filter((line) => line.style === style).length;
    const details = [
      note && badge("See its note", "warn"),
      diff && el("span", "totals", el("ins", "", `+${total("added")}`), el("del", "", `−${total("removed")}`)),
      badge(sentenceCase(change), change === "added" ? "good" : change === "removed" ? "bad" : "warn"),
    ];
    const body = () => [note && notice("warn", note), diff && el("div", "diff", inPieces(lines))];
    return fileCard(path, details, body, index < OPEN_CHANGES);
  });
}
