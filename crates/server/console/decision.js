// Answers to requests, one at a time or several at once: once, always (for whom and how long), or no.

import { ApiError, call, url } from "./api.js";
import { command } from "./code.js";
import { el, fill } from "./dom.js";
import { count, number, span } from "./format.js";
import { ask, choice, field, select } from "./forms.js";
import { circumstances, localInWords, reach, standing } from "./review.js";
import { button, chips, facts, muted, notice, sentence, toast } from "./widgets.js";

/** @import { Content } from "./dom.js" */
/** @import { ApprovalRequest, Me, Review } from "./types.js" */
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
 * What a grant for this request would allow. The review's own sentence knows nothing of the person's choices.
 * @param {ApprovalRequest} request
 * @param {string} whom
 * @param {number} seconds How long it lasts, or 0.
 * @param {boolean} isOneOfSeveral Then it names no skill, so that requests can share a sentence.
 */
function grantInWords({ skill_name: skill, workspace: folder }, whom, seconds, isOneOfSeveral) {
  const what = skill ? `any command with ${isOneOfSeveral ? "its skill" : skill}` : "any command without a skill";
  const place = skill
    ? `in ${folder ? `${folder} and in ` : ""}managed workspaces`
    : `in ${folder ?? "this run's session, or in any new session if the run names none"}`;
  const end = `${seconds ? `for ${span(seconds)}, or ` : ""}until ${skill ? "the skill changes or " : ""}it is revoked`;
  const lets = `${isOneOfSeveral ? "Each" : "The"} grant lets ${whom} run ${what}`;
  return `${lets}, not only this one, with no further question. It holds ${place}, ${end}.`;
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
  const everyone = el("input", { type: "radio", name: "whom" });
  const [lifetime, withOffer] = [lifetimeSelect(), el("input", { type: "checkbox" })];
  const offer = reviews.length === 1 ? localInWords(reviews[0].request.offer) : [];
  const inWords = (/** @type {Review} */ { request }) => {
    const all = me.is_local ? "you and your agents" : `every user of ${me.tenant}`;
    return grantInWords(request, onlyAsker.checked ? asker : all, Number(lifetime.value), reviews.length > 1);
  };
  const summary = el("div", { "aria-live": "polite" });
  const summarise = () =>
    fill(
      summary,
      [...new Set(reviews.map(inWords))].map((text) => el("p", "", text)),
    );
  summarise();
  const whom = [choice(onlyAsker, `Only ${asker}`), choice(everyone, `Every user of ${me.tenant}`)];
  const content = el(
    "div",
    { class: "stack", change: summarise },
    hasUsers && el("fieldset", "", el("legend", "", "For whom"), whom),
    field("For how long", lifetime),
    offer.length > 0 && el("div", "field", choice(withOffer, "Also give these ports and folders"), chips(offer)),
    notice("accent", summary),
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
    outcome: () => ({ isApproved: true, title: "Granted", detail: inWords(reviews[0]) }),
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
  // On a phone these appear where the list was, so the second half of a double tap would land on one.
  const actions = el("div", "actions", buttons);
  actions.addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), { capture: true });
  const words = el("p", { class: "muted advice", role: "status" }, "What you see is the copy that will run.");
  const withdraw = () => {
    if (buttons[0].disabled) return;
    for (const one of buttons) one.disabled = true;
    words.className = "withdrawn";
    fill(words, "This request was answered or has expired.");
  };
  return { element: el("div", "decision", words, actions), withdraw };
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
    content: [terms.content, el("ul", "briefs", reviews.map(inBrief))],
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
