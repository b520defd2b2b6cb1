// One skill: its instructions, files, needs, versions, and what has changed since its grant.

import { call, url } from "./api.js";
import { changeList, fileList, remoteFileCard } from "./code.js";
import { el } from "./dom.js";
import { size } from "./format.js";
import { grantSkill } from "./grants.js";
import { markdown } from "./markdown.js";
import { preview } from "./preview.js";
import { may, rememberQuery } from "./route.js";
import { table } from "./table.js";
import { shorten, visible } from "./text.js";
import { versionsOf } from "./versions.js";
import { backLink, button, empty, heading, later, mono, muted, notice, section, sentence, tabs } from "./widgets.js";

/** @import { Content } from "./dom.js" */
/** @import { Column } from "./table.js" */
/** @import { LoadedSkill, Need, NeedKind, Needs, Visit } from "./types.js" */

/** @type {[NeedKind, string][]} */
const NEEDS = [
  ["hosts", "Hosts"],
  ["secrets", "Secrets"],
  ["programs", "Programs"],
  ["python_packages", "Python packages"],
  ["node_packages", "Node packages"],
  ["outside", "Files outside its folder"],
  ["client_commands", "Commands that an agent would run outside the sandbox"],
];

/** @type {Column<Need>[]} */
const NEED_COLUMNS = [
  ["Name", (need) => [mono(need.requirement ?? need.name), need.provider && muted(` from ${need.provider}`)], "wide"],
  ["Found in", (need) => need.source],
];

/**
 * @param {LoadedSkill} skill
 * @param {AbortSignal} signal
 */
async function instructions({ id }, signal) {
  const { events } = await call(url`console/api/skills/${id}/instructions`, { signal });
  return events.length > 0 ? markdown(events) : el("div", "card", empty("file", "It has no instructions"));
}

/**
 * @param {LoadedSkill} skill
 * @param {AbortSignal} signal
 */
function files({ id, files }, signal) {
  if (files.length === 0) return el("div", "card", empty("file", "It has no other files"));
  return fileList(files, ({ path, size: bytes }) =>
    remoteFileCard(path, muted(size(bytes)), () =>
      preview(url`v1/skills/${id}/files/${path.split("/")}?raw=true`, path, signal),
    ),
  );
}

/**
 * @param {LoadedSkill} skill
 * @param {AbortSignal} signal
 */
async function needs({ id }, signal) {
  /** @type {Needs} */
  const report = await call(url`v1/skills/${id}/needs`, { signal });
  const kinds = NEEDS.filter(([kind]) => report[kind].length > 0);
  return [
    report.ready && notice("good", "Nothing that it must have is missing."),
    report.missing.map(({ name, hint, optional }) =>
      notice(optional ? "warn" : "bad", mono(name), optional ? " may be needed. " : " is missing. ", sentence(hint)),
    ),
    kinds.map(([kind, title]) => section(title, table(NEED_COLUMNS, report[kind]))),
  ];
}

/**
 * @param {LoadedSkill} skill
 * @param {AbortSignal} signal
 */
async function changesSinceGrant({ id }, signal) {
  const { changes } = await call(url`console/api/skills/${id}/changes`, { signal });
  if (changes?.length > 0)
    return [notice("warn", "These files have changed since its last grant."), changeList(changes)];
  return el(
    "div",
    "card",
    changes
      ? empty("check", "Unchanged since its last grant")
      : empty("grants", "It has had no grant", "Once it has one, later changes to its files show here."),
  );
}

/**
 * @param {LoadedSkill} skill
 * @param {Visit} visit
 */
function skillPage(skill, visit) {
  const { me, query, signal } = visit;
  /** @type {[string, () => Content][]} */
  const panels = [
    ["Instructions", () => later(() => instructions(skill, signal))],
    ["Files", () => files(skill, signal)],
    ["Needs", () => later(() => needs(skill, signal))],
  ];
  if (may(me, "approve")) panels.push(["Changes", () => later(() => changesSinceGrant(skill, signal))]);
  if (!me.is_local) panels.push(["Versions", () => later(() => versionsOf(skill, visit))]);
  return [
    heading(
      skill.name,
      visible(shorten(skill.description, 4000), "prose"),
      el("a", { class: "button", href: url`#/runs?skill=${skill.name}` }, "Its runs"),
      may(me, "approve") && button("Grant…", () => grantSkill(skill, me), "primary"),
    ),
    skill.warnings.map((warning) => notice("warn", sentence(warning))),
    tabs(panels, query.get("tab"), (tab) => rememberQuery({ tab })),
  ];
}

/** @param {Visit} visit */
export function skillScreen(visit) {
  const load = async () => skillPage(await call(url`v1/skills/${visit.path[0]}`, { signal: visit.signal }), visit);
  return [backLink("#/skills", "Skills"), later(load)];
}
