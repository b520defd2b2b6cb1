// The list of runs, with its filters.

import { url } from "./api.js";
import { el } from "./dom.js";
import { duration } from "./format.js";
import { filters, input, select } from "./forms.js";
import { may } from "./route.js";
import { Listing } from "./table.js";
import { shorten } from "./text.js";
import { badge, empty, heading, mono, muted, when } from "./widgets.js";

/** @import { Column } from "./table.js" */
/** @import { Run, Visit } from "./types.js" */

/** @type {Record<string, [string, import("./widgets.js").Tone]>} */
const STATUSES = {
  running: ["Running", "accent"],
  success: ["Succeeded", "good"],
  nonzero_exit: ["Failed", "bad"],
  timeout: ["Timed out", "bad"],
  limit_exceeded: ["Over a limit", "bad"],
  cancelled: ["Cancelled", "plain"],
  denied: ["Denied", "bad"],
  approval_required: ["Needed approval", "warn"],
  error: ["Error", "bad"],
};

/** @param {string} status */
export function statusBadge(status) {
  return badge(...(STATUSES[status] ?? [status, "plain"]));
}

export function statusSelect() {
  return select([["", "Any"], ...Object.entries(STATUSES).map(([status, [label]]) => [status, label])]);
}

/** @type {Column<Run>[]} */
const COLUMNS = [
  [
    "Command",
    (run) => el("a", { href: url`#/runs/${run.run_id}` }, mono(shorten(run.command || run.run_id, 120))),
    "wide",
  ],
  ["Status", (run) => statusBadge(run.status), "tight"],
  ["Skill", (run) => run.skill_name ?? muted("None")],
  ["User", (run) => run.user],
  ["Took", (run) => run.duration_ms !== null && duration(run.duration_ms), "tight"],
  ["Started", (run) => when(run.started_at), "tight"],
];

/** @param {Visit} visit */
export function runsScreen({ me, query, signal }) {
  const hasUsers = may(me, "admin") && !me.is_local;
  const narrowing = filters(
    {
      status: ["Status", statusSelect()],
      skill: ["Skill", input()],
      ...(hasUsers ? { user: ["User", input()] } : {}),
      session_id: ["Session", input()],
    },
    query,
    () => runs.reload(),
  );
  /** @type {Listing<Run>} */
  const runs = new Listing({
    path: "v1/runs",
    field: "runs",
    query: narrowing.values,
    columns: COLUMNS.filter(([label]) => hasUsers || label !== "User"),
    key: (run) => run.run_id,
    whenEmpty: () =>
      narrowing.areSet()
        ? empty("runs", "No run matches", "A filter takes a whole name or id.")
        : empty("runs", "No runs yet", "Each script or command that an agent starts appears here."),
    signal,
    refreshSeconds: 3,
  });
  const whose = hasUsers ? `The runs of every user of ${me.tenant}` : "Your runs";
  return [heading("Runs", `${whose}, the newest first.`), narrowing.element, runs.element];
}
