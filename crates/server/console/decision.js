// Answers to requests, one at a time or several at once: once, always (for whom and how long), or no.

import { ApiError, call, url } from "./api.js";
import { command } from "./code.js";
import { el, fill } from "./dom.js";
import { count, number, span } from "./format.js";
import { ask, choice, field, select } from "./forms.js";
import { circumstances, localInWords, reach, standing } from "./review.js";
import { button, chips, facts, muted, notice, sentence, toast } from "./widgets.js";

/** @import { Content } from "./dom.js" */
/** @import { Me, Review } from "./types.js" */
/** @typedef {"once" | "always" | "decline"} Answer */
/** @typedef {{isApproved: boolean, title: string, detail: string}} Outcome */

/**
 * @typedef {object} Terms The part of a dialog that belongs to one kind of answer.
 * @property {string} verb
 * @property {Content} content
 * @property {(review: Review) => object} body
 * @property {() => Outcome} outcome
 */

const LIFETIMES = [3600, 8 * 3600, 86400, 7 * 86400, 30 * 86400, 90 * 86400];
const REVIEWS_AT_ONCE = 4;

/** The choice of how long a grant lasts. Its value is in seconds, or empty. */
export function lifetimeSelect() {
  return select([["", "With no time limit"], ...LIFETIMES.map((seconds) => [String(seconds), `For ${span(seconds)}`])]);
}

/** @returns {Terms} */
function onceTerms() {
  const detail = "That exact command can run one time, when its caller asks again. No grant is stored.";
  return {
    verb: "Approve once",
    content: notice("plain", "Each of these exact commands can run one time. No grant is stored."),
    body: () => ({ approve: true, scope: "once" }),
    outcome: () => ({ isApproved: true, title: "Approved once", detail }),
  };
}

/** @returns {Terms} */
function declineTerms() {
  const reason = el("textarea", { rows: 3, maxlength: 1000 });
  return {
    verb: "Decline",
    content: field("Reason", reason, "Optional. Whoever asked is told, and the audit trail keeps it."),
    body: () => ({ approve: false, reason: reason.value.trim() || undefined }),
    outcome: () => ({ isApproved: false, title: "Declined", detail: "It will not run, and whoever asked is told." }),
  };
}

/**
 * @param {Review[]} reviews
 * @param {Me} me
 * @returns {Terms}
 */
function alwaysTerms(reviews, me) {
  const users = new Set(reviews.map(({ request }) => request.user));
  const asker = (users.size === 1 && reviews[0].request.user) || "the user who asked";
  const hasUsers = !me.is_local && !users.has(null);
  const onlyAsker = el("input", { type: "radio", name: "whom", checked: hasUsers });
  const [lifetime, withOffer] = [lifetimeSelect(), el("input", { type: "checkbox" })];
  const offer = reviews.length === 1 ? localInWords(reviews[0].request.offer) : [];
  const inWords = () => {
    const whom = onlyAsker.checked ? `only for ${asker}` : `for every user of ${me.tenant}`;
    const time = lifetime.value ? `for ${span(Number(lifetime.value))}` : "with no time limit";
    return `It holds ${me.is_local ? "on this machine" : whom}, ${time}. You can revoke it under Grants.`;
  };
  const summary = el("p", { "aria-live": "polite" }, inWords());
  const content = el(
    "div",
    { class: "stack", change: () => fill(summary, inWords()) },
    hasUsers &&
      el(
        "fieldset",
        "",
        el("legend", "", "For whom"),
        choice(onlyAsker, `Only ${asker}`),
        choice(el("input", { type: "radio", name: "whom" }), `Every user of ${me.tenant}`),
      ),
    field("For how long", lifetime),
    offer.length > 0 && el("div", "field", choice(withOffer, "Also give these ports and folders"), chips(offer)),
    notice(
      "accent",
      [...new Set(reviews.map(({ covers }) => covers))].map((text) => el("p", "", sentence(text))),
      summary,
    ),
  );
  const body = (/** @type {Review} */ { request }) => ({
    approve: true,
    scope: "always",
    user: onlyAsker.checked ? request.user : undefined,
    expires_in_seconds: Number(lifetime.value) || undefined,
    with_offer: withOffer.checked || undefined,
  });
  return {
    verb: "Always allow",
    content,
    body,
    outcome: () => ({ isApproved: true, title: "Granted", detail: inWords() }),
  };
}

const TERMS = { once: onceTerms, always: alwaysTerms, decline: declineTerms };

/**
 * @param {Review} review
 * @param {Terms} terms
 */
async function send(review, terms) {
  await call(url`v1/approvals/${review.request_id}`, { method: "POST", json: terms.body(review) });
  return terms.outcome();
}

/** @param {Review} review */
function opens(review) {
  const rows = reach(review).filter(([, , content]) => content);
  if (rows.length === 0) return el("p", "muted", "It gets no network, secret, package or folder.");
  return facts(rows.map(([, label, content]) => [label, content]));
}

/**
 * The buttons that answer one request.
 * @param {Review} review
 * @param {Me} me
 * @param {(outcome: Outcome) => void} onAnswer
 */
export function decisionBar(review, me, onAnswer) {
  const answerInDialog = async (/** @type {"always" | "decline"} */ answer) => {
    const terms = TERMS[answer]([review], me);
    const outcome = await ask({
      title: `${terms.verb} ${review.request.skill_name ?? "commands with no skill"}`,
      content: [answer === "always" && opens(review), terms.content],
      confirm: terms.verb,
      isDangerous: answer === "decline",
      action: () => send(review, terms),
    });
    if (outcome) onAnswer(outcome);
  };
  const buttons = [
    button("Decline…", () => answerInDialog("decline")),
    button("Always allow…", () => answerInDialog("always")),
    button("Approve once", async () => onAnswer(await send(review, onceTerms())), "primary"),
  ];
  const words = el("p", { class: "muted advice", role: "status" }, "What you see is the copy that will run.");
  const withdraw = () => {
    if (buttons[0].disabled) return;
    for (const one of buttons) one.disabled = true;
    words.className = "withdrawn";
    fill(words, "This request was answered or has expired.");
  };
  return { element: el("div", "decision", words, el("div", "actions", buttons)), withdraw };
}

/** @param {unknown} error */
function ignoreSettled(error) {
  if (!(error instanceof ApiError && error.code === "request_not_found")) throw error;
  return null;
}

/**
 * Those that still wait.
 * @param {string[]} ids
 * @returns {Promise<Review[]>}
 */
async function reviewsOf(ids) {
  const reviews = [];
  for (let start = 0; start < ids.length; start += REVIEWS_AT_ONCE) {
    const some = ids.slice(start, start + REVIEWS_AT_ONCE);
    reviews.push(...(await Promise.all(some.map((id) => call(url`v1/approvals/${id}/review`).catch(ignoreSettled)))));
  }
  return reviews.filter(Boolean);
}

/** @param {Review} review */
function inBrief(review) {
  const { request } = review;
  const title = el("div", "request-title", el("strong", "", request.skill_name ?? "No skill"), standing(request));
  if (request.user) title.append(muted(`asked by ${request.user}`));
  const notes = request.notes.map((note) => notice("warn", sentence(note)));
  return el("li", "", title, review.command && command(review.command), circumstances(request), opens(review), notes);
}

/**
 * Lists what each of the requests opens, and gives them all one answer.
 * @param {Answer} answer
 * @param {string[]} ids
 * @param {Me} me
 * @returns {Promise<boolean>} Whether none of them waits any more.
 */
export async function answerSeveral(answer, ids, me) {
  const reviews = await reviewsOf(ids);
  if (reviews.length === 0) return true;
  const terms = TERMS[answer](reviews, me);
  let answered = 0;
  const isDone = await ask({
    title: `${terms.verb}: ${count(reviews.length, "request")}`,
    content: [el("ul", "briefs", reviews.map(inBrief)), terms.content],
    confirm: terms.verb,
    isDangerous: answer === "decline",
    action: async () => {
      // A grant settles the other requests that it covers, so one may be gone when its turn comes.
      for (const review of reviews) answered += (await send(review, terms).catch(ignoreSettled)) ? 1 : 0;
      return true;
    },
  });
  const settled = isDone && answered < ids.length ? ` ${number(ids.length - answered)} no longer waited.` : "";
  if (isDone || answered > 0) toast(`${terms.outcome().title}: ${count(answered, "request")}.${settled}`);
  return Boolean(isDone);
}
