// Tables, and lists from the server that come in pages and can keep themselves current.

import { call, pause } from "./api.js";
import { arrange, el, fill } from "./dom.js";
import { button, failure, loading } from "./widgets.js";

/** @import { Query } from "./api.js" */
/** @import { Content } from "./dom.js" */

/**
 * @template T
 * @typedef {[label: string, show: (item: T) => Content, style?: "wide" | "tight" | "buttons"]} Column
 */

const PAGE_ITEMS = 50;

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T} item
 */
function row(columns, item) {
  const cells = columns.map(([label, show, style]) => el("td", { class: style, "data-label": label }, show(item)));
  return el("tr", "", cells);
}

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} items
 */
export function table(columns, items) {
  const titles = columns.map(([label, , style]) =>
    el("th", "", el("span", style === "buttons" ? "unseen" : "", label)),
  );
  const body = el(
    "tbody",
    "",
    items.map((item) => row(columns, item)),
  );
  return el("table", "table", el("thead", "", el("tr", "", titles)), body);
}

/**
 * Replaces only the cells that differ, so that the focus and a selection of text stay.
 * @param {HTMLTableRowElement | undefined} old
 * @param {HTMLTableRowElement} fresh
 */
function patch(old, fresh) {
  if (!old) return fresh;
  [...fresh.cells].forEach((cell, index) => {
    if (!cell.isEqualNode(old.cells[index])) old.cells[index].replaceWith(cell);
  });
  return old;
}

/**
 * @template T
 * @typedef {object} Source
 * @property {string} path
 * @property {string} field The list's name in the reply.
 * @property {() => Query} [query]
 * @property {Column<T>[]} columns
 * @property {(item: T) => string} key
 * @property {() => Content} whenEmpty
 * @property {AbortSignal} signal
 * @property {number} [refreshSeconds] How often to read it again, while only its first page is shown.
 */

/** @template T */
export class Listing {
  element = el("div", "stack");
  #footer = el("div", "more");
  /** @type {T[]} */
  #items = [];
  /** @type {Map<string, HTMLTableRowElement>} */
  #rows = new Map();
  #latestRead = 0;
  #canRefresh = false;
  #source;
  #table;

  /** @param {Source<T>} source */
  constructor(source) {
    this.#source = source;
    this.#table = table(source.columns, []);
    fill(this.element, loading());
    this.reload();
    if (source.refreshSeconds) this.#keepCurrent(source.refreshSeconds);
  }

  reload() {
    return this.#read(null);
  }

  /** @param {number} seconds */
  async #keepCurrent(seconds) {
    const { signal } = this.#source;
    while (!signal.aborted) {
      await pause(seconds, signal);
      if (this.#canRefresh && !document.hidden) await this.reload();
    }
  }

  /** @param {string | null} cursor */
  async #read(cursor) {
    const { path, field, query, signal } = this.#source;
    const read = ++this.#latestRead;
    this.#canRefresh = false;
    try {
      const page = await call(path, { query: { ...query?.(), cursor, limit: PAGE_ITEMS }, signal });
      if (read !== this.#latestRead) return;
      this.#items = cursor ? [...this.#items, ...page[field]] : page[field];
      this.#show(page.next_cursor);
    } catch (error) {
      if (read !== this.#latestRead) return;
      const problem = failure(error, () => this.#read(cursor));
      arrange(this.element, cursor ? [this.#table, problem] : [problem]);
    }
    this.#canRefresh = !cursor;
  }

  /** @param {string | null} next */
  #show(next) {
    const { columns, key, whenEmpty } = this.#source;
    const rows = this.#items.map((item) => patch(this.#rows.get(key(item)), row(columns, item)));
    this.#rows = new Map(this.#items.map((item, index) => [key(item), rows[index]]));
    arrange(this.#table.tBodies[0], rows);
    const hadFocus = this.#footer.contains(document.activeElement);
    const more = button("Show more", () => this.#read(next));
    fill(this.#footer, next && more);
    arrange(this.element, rows.length ? [this.#table, this.#footer] : [el("div", "card", whenEmpty())]);
    if (hadFocus) more.focus({ preventScroll: true });
  }
}
