// A skill's instructions, built from the flat list of events that the server parses them into.

import { el, fill } from "./dom.js";
import { icon } from "./icons.js";
import { boundary, visible } from "./text.js";
import { button, outsideLink } from "./widgets.js";

/** @import { MarkdownEvent } from "./types.js" */

/** @type {(keyof HTMLElementTagNameMap)[]} */
const PLAIN_TAGS = [
  "p",
  "blockquote",
  "pre",
  "code",
  "ul",
  "ol",
  "li",
  "table",
  "thead",
  "tr",
  "th",
  "td",
  "em",
  "strong",
  "del",
  "hr",
  "br",
];
const HEADINGS = /** @type {const} */ (["h2", "h3", "h4", "h5", "h6"]);
const MOST_DEPTH = 24;

/** How much is shown at once, in characters. An event counts as 20. */
const PIECE = 100000;

/** Builds the elements, and remembers which are open. */
class Builder {
  root = el("div", "prose");
  /** @type {HTMLElement[]} */
  #open = [this.root];
  /** @type {number[]} The written levels of the headings above this point. */
  #outline = [];

  /** @param {MarkdownEvent} event */
  add(event) {
    const parent = this.#open.at(-1) ?? this.root;
    if (event.text !== undefined) {
      parent.append(visible(event.text, parent.closest("pre, code") ? "code" : "prose"));
    } else if (event.open) {
      const isTooDeep = this.#open.length > MOST_DEPTH;
      this.#open.push(isTooDeep ? parent : this.#start(event, parent));
    } else if (this.#open.length > 1) {
      this.#open.pop();
    }
  }

  /**
   * @param {MarkdownEvent} event
   * @param {HTMLElement} parent
   */
  #start({ open = "", href, start }, parent) {
    if (/^h[1-6]$/.test(open)) return parent.appendChild(this.#heading(Number(open[1])));
    if (open === "a" && href) {
      const link = parent.appendChild(outsideLink(href));
      if (link instanceof HTMLAnchorElement) parent.append(el("span", "link-host", ` (${link.host})`));
      return link;
    }
    const tag = PLAIN_TAGS.find((known) => known === open) ?? "span";
    return parent.appendChild(el(tag, { start: tag === "ol" ? start : null }));
  }

  /**
   * Headings go below the page's own, and skip no level.
   * @param {number} level
   */
  #heading(level) {
    this.#outline = [...this.#outline.filter((above) => above < level), level];
    return el(HEADINGS[this.#outline.length - 1] ?? "h6");
  }
}

/** @param {MarkdownEvent[]} events */
export function markdown(events) {
  const [builder, rest] = [new Builder(), el("div", "unshown")];
  let next = 0;
  const showPiece = () => {
    for (let room = PIECE; room > 1 && next < events.length;) {
      const { text = "" } = events[next];
      const shown = text.slice(0, boundary(text, room));
      builder.add(text ? { text: shown } : events[next]);
      room -= shown.length + 20;
      if (shown.length === text.length) next += 1;
      else events[next] = { text: text.slice(shown.length) };
    }
    if (next === events.length) rest.remove();
  };
  fill(rest, icon("warning"), "The rest is not shown yet.", button("Show more", showPiece, "small"));
  const element = el("div", "card", builder.root, rest);
  showPiece();
  return element;
}
