// The audit trail, with its filters and its verification.

import { call, url } from "./api.js";
import { source } from "./code.js";
import { el, fill } from "./dom.js";
import { actorName, count, date, sentenceCase, span } from "./format.js";
import { filters, input, select } from "./forms.js";
import { icon } from "./icons.js";
import { statusSelect } from "./runs.js";
import { Listing } from "./table.js";
import { shorten } from "./text.js";
import { badge, button, empty, heading, mono, notice } from "./widgets.js";

/** @import { Column } from "./table.js" */
/** @import { AuditEvent, Visit } from "./types.js" */

/** @type {Record<string, import("./widgets.js").Tone>} */
const KINDS = {
  approved: "good",
  declined: "bad",
  revoked: "bad",
  run_pending: "warn",
  run_allowed: "plain",
  run_denied: "bad",
  run_ended: "plain",
  cell_started: "plain",
  cell_active: "plain",
  cell_ended: "plain",
  spare_started: "plain",
  secret_set: "accent",
  secret_removed: "accent",
  skill_uploaded: "accent",
  skill_deleted: "accent",
  policy_changed: "accent",
  token_created: "accent",
  token_revoked: "accent",
};
const PERIODS = [3600, 86400, 7 * 86400, 30 * 86400];

/** @param {AuditEvent} event */
function gist(event) {
  const isRequest = event.kind === "run_allowed" || event.kind === "run_pending";
  const fields = isRequest
    ? ["runner", "script_name", "args"]
    : ["name", "scope", "outcome", "reason", "cell_id", "hosts"];
  const words = fields.flatMap((name) => event[name]).filter((word) => word && typeof word === "string");
  return shorten(words.join(isRequest ? " " : " · "), 120) || "All fields";
}

/** @param {AuditEvent} event */
function particulars(event) {
  const details = el("details", "event", el("summary", "", gist(event)));
  const unfold = () =>
    details.append(
      el(
        "div",
        "stack",
        el("div", "card", source(JSON.stringify(event, null, 2))),
        event.run_id && el("a", { href: url`#/runs/${event.run_id}` }, "Open the run"),
      ),
    );
  details.addEventListener("toggle", unfold, { once: true });
  return details;
}

/** @type {Column<AuditEvent>[]} */
const COLUMNS = [
  ["Time", ({ time }) => date(Date.parse(time) / 1000), "tight"],
  ["Event", ({ kind }) => badge(sentenceCase(kind), KINDS[kind]), "tight"],
  ["Actor", ({ actor }) => actorName(actor)],
  ["Skill", ({ skill_name }) => skill_name],
  ["Details", particulars, "wide"],
];

async function verification() {
  const { ok, verified, head, problem } = await call("v1/audit/verification");
  if (!ok)
    return notice(
      "bad",
      el("strong", "", "The trail is broken. "),
      `It holds for ${count(verified, "event")}. `,
      problem,
    );
  return notice(
    "good",
    el("strong", "", "The trail is intact. "),
    `It holds for all ${count(verified, "event")}.`,
    head && el("p", "", "Keep its last hash elsewhere, to notice a trail that is written anew: ", mono(head)),
  );
}

/** @param {Visit} visit */
export function auditScreen({ me, query, signal }) {
  const narrowing = filters(
    {
      kind: ["Event", select([["", "Any"], ...Object.keys(KINDS).map((kind) => [kind, sentenceCase(kind)])])],
      status: ["Status", statusSelect()],
      within: ["Within", select([["", "Any time"], ...PERIODS.map((seconds) => [String(seconds), span(seconds)])])],
      skill: ["Skill", input()],
      ...(me.is_local ? {} : { user: ["User", input()] }),
      run_id: ["Run", input()],
    },
    query,
    () => events.reload(),
  );
  /** @type {Listing<AuditEvent>} */
  const events = new Listing({
    path: "v1/audit",
    field: "events",
    query: () => {
      const { within, ...others } = narrowing.values();
      return { ...others, since: within && Math.floor(Date.now() / 1000) - Number(within) };
    },
    columns: COLUMNS,
    key: (event) => String(event.seq),
    whenEmpty: () => empty("audit", narrowing.areSet() ? "No event matches" : "No events yet"),
    signal,
  });
  const verdict = el("div", { role: "status" });
  const verify = button([icon("grants"), "Verify the trail"], async () => fill(verdict, await verification()));
  const summary = "Every run and every decision, the latest first. Each event's hash covers those before it.";
  return [heading("Audit", summary, verify), verdict, narrowing.element, events.element];
}
