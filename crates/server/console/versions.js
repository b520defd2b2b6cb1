// The versions of an uploaded skill: their differences, going back to one, and deleting them all.

import { call, url } from "./api.js";
import { changeList } from "./code.js";
import { el, fill } from "./dom.js";
import { date, shortDigest, size } from "./format.js";
import { ask, field, select } from "./forms.js";
import { may, reopen } from "./route.js";
import { upload } from "./skills.js";
import { table } from "./table.js";
import { badge, button, empty, later, mono, notice, section, toast } from "./widgets.js";

/** @import { Column } from "./table.js" */
/** @import { LoadedSkill, Version, Visit } from "./types.js" */

/**
 * @param {LoadedSkill} skill
 * @param {Version} version
 */
async function use({ id, name }, { digest }) {
  const used = await ask({
    title: "Use this version",
    content: el("p", "", `From now on, runs of ${name} get `, mono(shortDigest(digest)), "."),
    confirm: "Use this version",
    action: () => call(url`v1/skills/${id}/versions/${digest}`, { method: "PUT" }),
  });
  if (!used) return;
  toast(`${name} is now at ${shortDigest(digest)}.`);
  reopen();
}

/** @param {LoadedSkill} skill */
async function remove({ id, name }) {
  const isDeleted = await ask({
    title: `Delete ${name}`,
    content: el("p", "", "This removes the skill with all its versions and grants. It cannot be undone."),
    confirm: "Delete",
    isDangerous: true,
    action: () => call(url`v1/skills/${id}`, { method: "DELETE" }).then(() => true),
  });
  if (!isDeleted) return;
  toast(`Deleted ${name}.`);
  location.hash = "#/skills";
}

/**
 * @param {LoadedSkill} skill
 * @param {Version[]} versions
 * @param {AbortSignal} signal
 */
function comparison({ id }, versions, signal) {
  const choices = versions.map(({ digest, uploaded_at }) => [digest, `${shortDigest(digest)} · ${date(uploaded_at)}`]);
  const [from, to, result] = [select(choices), select(choices), el("div")];
  const compare = () =>
    fill(
      result,
      later(async () => {
        const query = { from: from.value, to: to.value };
        const { changes } = await call(url`console/api/skills/${id}/changes`, { query, signal });
        return changes.length > 0 ? changeList(changes) : notice("plain", "These have the same files.");
      }),
    );
  from.selectedIndex = 1;
  compare();
  return section(
    "Compare",
    el("div", { class: "filters", change: compare }, field("From", from), field("To", to)),
    result,
  );
}

/**
 * @param {LoadedSkill} skill
 * @param {Visit} visit
 */
export async function versionsOf(skill, { me, signal }) {
  /** @type {{versions: Version[], next_cursor: string | null}} */
  const { versions, next_cursor } = await call(url`v1/skills/${skill.id}/versions?limit=1000`, { signal });
  if (versions.length === 0) {
    return el(
      "div",
      "card",
      empty("skills", "It has no versions", "It is the operator's. Only uploads have versions."),
    );
  }
  const canChange = may(me, "approve");
  const useButton = (/** @type {Version} */ version) =>
    canChange && button("Use…", () => use(skill, version), "small", `Use ${shortDigest(version.digest)}`);
  /** @type {Column<Version>[]} */
  const columns = [
    ["Version", ({ digest }) => mono(shortDigest(digest)), "wide"],
    ["Uploaded", ({ uploaded_at }) => date(uploaded_at), "tight"],
    ["Size", ({ bytes }) => size(bytes), "tight"],
    ["Use", (version) => (version === versions[0] ? badge("In use", "good") : useButton(version)), "buttons"],
  ];
  return [
    table(columns, versions),
    next_cursor && notice("plain", "Only the latest 1,000 are listed."),
    canChange &&
      el(
        "div",
        "actions",
        button("Upload a version", upload),
        button("Delete the skill…", () => remove(skill)),
      ),
    versions.length > 1 && comparison(skill, versions, signal),
  ];
}
