// One run: how it stands, its output, the files that it made and the hosts that it tried.

import { call, isNotFound, pause, url } from "./api.js";
import { command, fileList, remoteFileCard } from "./code.js";
import { el, fill } from "./dom.js";
import { date, duration, sentenceCase, size } from "./format.js";
import { ask } from "./forms.js";
import { Output } from "./output.js";
import { preview } from "./preview.js";
import { may } from "./route.js";
import { statusBadge } from "./runs.js";
import {
  backLink,
  badge,
  button,
  chips,
  facts,
  failure,
  heading,
  later,
  mono,
  muted,
  notice,
  section,
  sentence,
} from "./widgets.js";

/** @import { Me, RunFile, RunRecord, RunResult, Visit } from "./types.js" */

/** @param {string} id */
function cancel(id) {
  return ask({
    title: "Cancel this run",
    content: el("p", "", "Its processes are killed. The files that it has written stay."),
    confirm: "Cancel the run",
    isDangerous: true,
    action: () => call(url`v1/runs/${id}`, { method: "DELETE" }),
  });
}

/**
 * @param {RunRecord} record
 * @param {Me} me
 */
function overview({ run, is_own, outcome, workspace }, me) {
  const { run_id: id, session_id: session } = run;
  return [
    heading(
      [run.skill_name ?? "A command with no skill", " ", statusBadge(run.status)],
      outcome && sentence(outcome),
      may(me, "admin") && el("a", { class: "button", href: url`#/audit?run_id=${id}` }, "Its audit events"),
      is_own && run.status === "running" && button("Cancel…", () => cancel(id), "danger"),
    ),
    run.command && command(run.command),
    el(
      "div",
      "card padded across",
      facts([
        ["Started", date(run.started_at)],
        ["Took", run.duration_ms !== null && duration(run.duration_ms)],
        ["Exit code", run.exit_code !== null && String(run.exit_code)],
        ["User", run.user],
        ["Run", mono(id)],
        ["Session", session && el("a", { href: url`#/runs?session_id=${session}` }, mono(session))],
        ["Workspace", me.is_local && workspace && mono(workspace)],
      ]),
    ),
  ];
}

/**
 * @param {RunRecord} record
 * @param {AbortSignal} signal
 */
function effects({ run, is_own, files, hosts_tried }, signal) {
  const firstImage = files.findIndex(({ path }) => /\.(png|jpe?g|gif|webp)$/i.test(path));
  const card = (/** @type {RunFile} */ { path, size: bytes, change }, /** @type {number} */ index) => {
    const details = [change !== "deleted" && muted(size(bytes)), badge(sentenceCase(change))];
    if (!is_own || change === "deleted") return el("div", "card file flat", el("code", "file-name", path), details);
    const address = url`console/api/runs/${run.run_id}/files/${path.split("/")}`;
    return remoteFileCard(path, details, () => preview(address, path, signal), index === firstImage);
  };
  const caveat = is_own ? "A preview shows the file as it is now." : "Only the user who ran it can open these.";
  const tried = chips(hosts_tried, ({ host, result }) => [
    mono(host),
    badge(result, result === "reached" ? "good" : "bad"),
  ]);
  return [
    files.length > 0 && section("Files", el("p", "muted", caveat), fileList(files, card)),
    hosts_tried.length > 0 && section("Hosts that it tried", tried),
  ];
}

/**
 * @param {RunResult} result
 * @param {Me} me
 */
function remarks({ notes, hint, request_id }, me) {
  const canReview = request_id && may(me, "approve");
  const next = canReview ? el("a", { href: url`#/inbox/${request_id}` }, "Review its request") : hint && sentence(hint);
  return [next && notice("accent", next), notes.map((note) => notice("plain", sentence(note)))];
}

/** @param {Me} me */
function notKept(me) {
  return notice(
    "plain",
    me.is_local
      ? "Its output was not kept. The console has the output only of runs that went on while it was open."
      : "Its output is no longer kept.",
  );
}

/** @param {Visit} visit */
async function runPage({ me, path: [id], signal }) {
  /** @returns {Promise<RunRecord>} */
  const read = () => call(url`console/api/runs/${id}`, { signal });
  const [top, outputPlace, bottom] = [el("div", "stack"), el("div", "stack"), el("div", "stack")];
  let record = await read();
  const show = () => {
    fill(top, overview(record, me));
    fill(bottom, effects(record, signal));
  };
  const checkEnd = async () => {
    record = await read();
    if (record.run.status !== "running") show();
  };

  const followOutput = async () => {
    const output = new Output();
    fill(outputPlace, output.element);
    for (;;) {
      try {
        const result = await output.follow(id, signal);
        return outputPlace.append(el("div", "stack", remarks(result, me)));
      } catch (error) {
        if (!isNotFound(error)) return outputPlace.append(failure(error, followOutput));
        // The run of another process can be followed only a moment after it starts.
        if (record.run.status !== "running") return fill(outputPlace, notKept(me));
        await pause(1, signal);
      }
    }
  };
  const followStatus = async () => {
    while (record.run.status === "running" && !signal.aborted) {
      await pause(1, signal);
      // The next round asks again, and the output says what is wrong.
      await checkEnd().catch(() => {});
    }
  };

  show();
  followStatus();
  if (record.is_own) followOutput();
  else fill(outputPlace, notice("plain", "Only the user who ran it can read its output."));
  return [top, section("Output", outputPlace), bottom];
}

/** @param {Visit} visit */
export function runScreen(visit) {
  return [backLink("#/runs", "Runs"), later(() => runPage(visit))];
}
