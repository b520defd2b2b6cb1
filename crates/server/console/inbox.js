// The inbox: the list of pending requests beside the one that is open. Only the person changes which one that is.

import { call, isNotFound, url } from "./api.js";
import { decisionBar } from "./decision.js";
import { el, fill } from "./dom.js";
import { RequestList } from "./request-list.js";
import { reviewOf } from "./review.js";
import { currentRoute } from "./route.js";
import { backLink, empty, later } from "./widgets.js";

/** @import { Outcome } from "./decision.js" */
/** @import { Pending } from "./pending.js" */
/** @import { Review, Visit } from "./types.js" */

/** The width from which the style sheet shows both panes. */
const BOTH_PANES = "(min-width: 1000px)";

class Inbox {
  #pane = el("section", { class: "request", "aria-label": "Request", tabindex: -1 });
  #opened = new AbortController();
  #hasListed = false;
  #visit;
  #pending;
  #list;

  /**
   * @param {Visit} visit
   * @param {Pending} pending
   */
  constructor(visit, pending) {
    const { signal } = visit;
    this.#visit = visit;
    this.#pending = pending;
    this.#list = new RequestList(visit.me, pending);
    this.element = el("div", "inbox", this.#list.element, this.#pane);
    window.addEventListener("hashchange", () => this.#followAddress(), { signal });
    signal.addEventListener("abort", () => this.#opened.abort());
    this.#open(visit.path[0]);
    pending.watch(() => this.#update(), signal);
  }

  #followAddress() {
    const { screen, path } = currentRoute();
    if (screen !== "inbox") return;
    this.#open(path[0]);
    if (path[0]) this.#pane.focus();
    else this.#list.focus();
  }

  #update() {
    this.#list.update();
    const { requests } = this.#pending;
    if (!requests || this.#hasListed) return;
    this.#hasListed = true;
    if (requests.length > 0 && !this.#list.openId && matchMedia(BOTH_PANES).matches) {
      history.replaceState(null, "", url`#/inbox/${requests[0].request_id}`);
      this.#open(requests[0].request_id);
    }
  }

  /** @param {string | undefined} id */
  #open(id) {
    this.#opened.abort();
    const { signal } = (this.#opened = new AbortController());
    this.#list.markOpen(id);
    this.element.classList.toggle("has-open", Boolean(id));
    if (id)
      fill(
        this.#pane,
        later(() => this.#load(id, signal), "request-frame"),
      );
    else this.#pending.watch(() => this.#showNothing(), signal);
  }

  #showNothing() {
    const advice = "When a skill needs a person's approval, its request appears here at once.";
    fill(
      this.#pane,
      this.#pending.requests?.length
        ? empty("inbox", "Choose a request", "You will see its command, its script and all that it would reach.")
        : this.#pending.requests && empty("check", "You are all caught up", advice),
    );
  }

  /**
   * @param {string} id
   * @param {AbortSignal} signal
   */
  async #load(id, signal) {
    /** @type {Review | null} */
    const review = await call(url`v1/approvals/${id}/review`, { signal }).catch((error) => {
      if (isNotFound(error)) return null;
      throw error;
    });
    if (!review)
      return empty("inbox", "This request no longer waits", "It was answered or has expired.", this.#onward(id));
    const bar = decisionBar(review, this.#visit.me, (outcome) => signal.aborted || this.#showOutcome(id, outcome));
    let wasListed = false;
    this.#pending.watch(() => {
      const isListed = Boolean(this.#pending.requests?.some((request) => request.request_id === id));
      wasListed ||= isListed;
      if (wasListed && !isListed) bar.withdraw();
    }, signal);
    const body = el("div", "request-body stack", backLink("#/inbox", "Inbox"), reviewOf(review, signal));
    return [el("div", { class: "request-scroll", tabindex: 0 }, body), bar.element];
  }

  /**
   * The next request does not open by itself, so that a second click cannot approve it unseen.
   * @param {string} id
   * @param {Outcome} outcome
   */
  #showOutcome(id, { isApproved, title, detail }) {
    this.#opened.abort();
    const { signal } = (this.#opened = new AbortController());
    const onward = this.#onward(id, signal);
    const words = empty(isApproved ? "check" : "cross", title, detail, onward);
    words.role = "status";
    fill(this.#pane, words);
    this.#list.markOpen(undefined);
    history.replaceState(null, "", "#/inbox/");
    onward.focus();
  }

  /**
   * A link to the next request, or else to the list.
   * @param {string} id
   */
  #onward(id, signal = this.#opened.signal) {
    const link = el("a", "button");
    this.#pending.watch(() => {
      const next = this.#list.matching().find((request) => request.request_id !== id);
      link.href = next ? url`#/inbox/${next.request_id}` : "#/inbox";
      fill(link, next ? "Next request" : "Back to the inbox");
    }, signal);
    return link;
  }
}

/**
 * @param {Visit} visit
 * @param {Pending} pending
 */
export function inboxScreen(visit, pending) {
  return new Inbox(visit, pending).element;
}
