// The list of pending requests. It holds still under the pointer, and never drops the row that has the focus.

import { url } from "./api.js";
import { answerSeveral } from "./decision.js";
import { arrange, el, fill } from "./dom.js";
import { count, minutesUntil, number } from "./format.js";
import { input } from "./forms.js";
import { shorten } from "./text.js";
import { badge, button, empty, failure, loading } from "./widgets.js";

/** @import { Pending } from "./pending.js" */
/** @import { Me, Waiting } from "./types.js" */
/** @typedef {ReturnType<typeof rowOf>} Row */

const ROWS_AT_ONCE = 100;

/** @type {Record<string, number>} */
const STEPS = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, Home: -Infinity, End: Infinity };

/** @param {Waiting} request */
function rowOf(request) {
  const { request_id: id, user, command, hosts, secrets, packages } = request;
  const [name, expiry] = [shorten(request.skill_name ?? "No skill", 80), el("span", "row-time muted")];
  const box = el("input", { type: "checkbox", "aria-label": `Select ${name}: ${shorten(command, 60)}` });
  const link = el(
    "a",
    { href: url`#/inbox/${id}` },
    el("span", "row-top", el("strong", "", name), expiry),
    el("code", "row-command", shorten(command)),
    el(
      "span",
      "row-tags",
      user && el("span", "row-user", user),
      request.is_changed && badge("Changed", "warn"),
      hosts > 0 && badge(count(hosts, "host")),
      secrets > 0 && badge(count(secrets, "secret")),
      packages > 0 && badge(count(packages, "package")),
    ),
  );
  return { id, box, link, expiry, element: el("li", "row", el("label", "row-box", box), link) };
}

export class RequestList {
  /** @type {string | undefined} */
  openId;
  /** @type {Row[]} */
  #rows = [];
  #most = ROWS_AT_ONCE;
  #isUnderPointer = false;
  #list = el("ul", { "aria-label": "Pending requests" });
  #filter = input({ type: "search", placeholder: "Filter by skill, user or command", "aria-label": "Filter requests" });
  #all = el("input", { type: "checkbox", "aria-label": "Select all that are shown" });
  #total = el("span", "muted");
  #news = button("", () => this.#draw(), "small news");
  #more = button("Show more", () => this.#showMore());
  #state = el("div");
  #problem = el("div", "list-problem");
  #several = el("div", { class: "several", role: "group", "aria-label": "Answer the selected requests" });
  #pending;

  /**
   * @param {Me} me
   * @param {Pending} pending
   */
  constructor(me, pending) {
    this.#pending = pending;
    const top = el("div", "list-top", el("h1", "", "Inbox"), this.#filter);
    const tools = el("div", "list-tools", el("label", "row-box", this.#all), this.#total, this.#news);
    const scroller = el("div", "list-scroll", this.#list, this.#state, el("div", "more", this.#more));
    this.element = el("div", "request-list", top, tools, scroller, this.#problem, this.#several);
    fill(
      this.#several,
      button("Decline…", () => this.#answer("decline", me), "small"),
      button("Always…", () => this.#answer("always", me), "small"),
      button("Once…", () => this.#answer("once", me), "small primary"),
    );
    this.#listen();
  }

  #listen() {
    this.#filter.addEventListener("input", () => this.#draw());
    this.#all.addEventListener("change", () => this.#selectAll(this.#all.checked));
    this.#list.addEventListener("change", () => this.#showSelection());
    this.#list.addEventListener("keydown", (event) => this.#moveFocus(event));
    this.#list.addEventListener("pointerenter", () => (this.#isUnderPointer = true));
    this.#list.addEventListener("pointerleave", ({ pointerType }) => {
      this.#isUnderPointer = false;
      // A finger leaves before its click arrives.
      if (pointerType === "mouse") this.#draw();
    });
  }

  /** The requests that pass the filter. */
  matching() {
    const wanted = this.#filter.value.trim().toLowerCase();
    const all = this.#pending.requests ?? [];
    return all.filter((one) => [one.skill_name, one.user, one.command].join(" ").toLowerCase().includes(wanted));
  }

  /** Takes in what the last poll has brought. */
  update() {
    const { error } = this.#pending;
    if (Boolean(error) !== this.#problem.hasChildNodes()) fill(this.#problem, error ? failure(error) : null);
    if (this.#isUnderPointer && this.#rows.length > 0) this.#annotate();
    else this.#draw();
  }

  /** @param {string | undefined} id */
  markOpen(id) {
    this.openId = id;
    this.#annotate();
  }

  focus() {
    this.#rows.find((row) => row.link.tabIndex === 0)?.link.focus();
  }

  #draw() {
    const known = new Map(this.#rows.map((row) => [row.id, row]));
    const focused = this.#focused();
    const matching = this.matching();
    const isInUse = (/** @type {Row | undefined} */ row) => row && (row.box.checked || row === focused);
    const shown = matching.filter((one, index) => index < this.#most || isInUse(known.get(one.request_id)));
    const rows = shown.map((one) => known.get(one.request_id) ?? rowOf(one));
    if (focused && !rows.includes(focused)) rows.splice(this.#rows.indexOf(focused), 0, focused);
    this.#rows = rows;
    arrange(
      this.#list,
      rows.map((row) => row.element),
    );
    this.#more.hidden = shown.length === matching.length;
    fill(this.#state, rows.length === 0 && this.#whyEmpty());
    this.#annotate();
  }

  #whyEmpty() {
    const { requests, error } = this.#pending;
    if (!requests) return !error && loading();
    return requests.length > 0 ? empty("inbox", "No request matches") : empty("inbox", "No requests are waiting");
  }

  /** Brings the rows up to date without moving any. */
  #annotate() {
    const matching = this.matching();
    const waiting = new Map(matching.map((one) => [one.request_id, one]));
    for (const { id, element, link, box, expiry } of this.#rows) {
      const request = waiting.get(id);
      element.classList.toggle("gone", !request);
      link.ariaCurrent = id === this.openId ? "true" : null;
      box.checked &&= Boolean(request);
      fill(expiry, request ? `${minutesUntil(request.expires_at)} min left` : "Settled");
    }
    const shown = new Set(this.#rows.map((row) => row.id));
    const firstShown = matching.findIndex((one) => shown.has(one.request_id));
    const arrived = firstShown < 0 ? matching.length : firstShown;
    this.#news.hidden = arrived === 0;
    fill(this.#news, `Show ${number(arrived)} new`);
    this.#setTabStop(this.#focused() ?? this.#rows.find((row) => row.id === this.openId) ?? this.#rows[0]);
    this.#showSelection();
  }

  #showMore() {
    const next = this.#rows.length;
    this.#most += ROWS_AT_ONCE;
    this.#draw();
    this.#rows[next]?.link.focus();
  }

  #focused() {
    return this.#rows.find((row) => row.element.contains(document.activeElement));
  }

  /**
   * The list is one stop for the Tab key, and the arrow keys move within it.
   * @param {Row | undefined} stop
   */
  #setTabStop(stop) {
    for (const row of this.#rows) row.link.tabIndex = row.box.tabIndex = row === stop ? 0 : -1;
  }

  /** @param {KeyboardEvent} event */
  #moveFocus(event) {
    const [step, from] = [STEPS[event.key], this.#focused()];
    if (!step || !from || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    const row = this.#rows[Math.min(Math.max(this.#rows.indexOf(from) + step, 0), this.#rows.length - 1)];
    this.#setTabStop(row);
    (event.target === from.box ? row.box : row.link).focus();
  }

  #selected() {
    return this.#rows.filter((row) => row.box.checked).map((row) => row.id);
  }

  /** @param {boolean} isSelected */
  #selectAll(isSelected) {
    for (const row of this.#rows) row.box.checked = isSelected;
    this.#annotate();
  }

  #showSelection() {
    const selected = this.#selected().length;
    this.#all.checked = selected > 0;
    this.#all.indeterminate = selected > 0 && selected < this.#rows.length;
    this.#all.disabled = this.#rows.length === 0;
    this.#several.hidden = selected === 0;
    fill(this.#total, selected > 0 ? `${number(selected)} selected` : `${number(this.matching().length)} waiting`);
  }

  /**
   * @param {import("./decision.js").Answer} answer
   * @param {Me} me
   */
  async #answer(answer, me) {
    if (!(await answerSeveral(answer, this.#selected(), me))) return;
    this.#selectAll(false);
    this.#filter.focus();
  }
}
