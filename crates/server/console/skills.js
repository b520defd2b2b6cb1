// The list of skills, with search and, on a server, upload.

import { call, url } from "./api.js";
import { el } from "./dom.js";
import { count } from "./format.js";
import { ask, field, filters, input } from "./forms.js";
import { icon } from "./icons.js";
import { may, reopen } from "./route.js";
import { Listing } from "./table.js";
import { shorten } from "./text.js";
import { badge, button, empty, heading, sentence, toast } from "./widgets.js";

/** @import { Column } from "./table.js" */
/** @import { Skill, Visit } from "./types.js" */

/** @type {Column<Skill>[]} */
const COLUMNS = [
  [
    "Skill",
    (skill) =>
      el(
        "div",
        "name",
        el("a", { class: "strong", href: url`#/skills/${skill.id}` }, shorten(skill.name, 80)),
        skill.shadowed && badge("Shadowed"),
        skill.hidden_from_model && badge("Hidden from models"),
        skill.warnings.length > 0 && badge(count(skill.warnings.length, "warning"), "warn"),
      ),
  ],
  ["Description", (skill) => shorten(skill.description.trim().replaceAll("\n", " "), 280), "wide"],
];

/** Asks for an archive, stores it, and opens the skill. */
export async function upload() {
  const file = el("input", { type: "file", required: true, accept: ".zip,.gz,.tgz" });
  const help = "A zip or tar.gz with one skill. If the name is in use, this becomes its new version.";
  const skill = await ask({
    title: "Upload a skill",
    content: field("Archive", file, help),
    confirm: "Upload",
    action: () => call("v1/skills", { method: "POST", body: file.files?.[0] }),
  });
  if (!skill) return;
  toast(`Uploaded ${skill.name}.`);
  history.pushState(null, "", url`#/skills/${skill.id}`);
  reopen();
}

/** @param {Visit} visit */
export function skillsScreen({ me, query, signal }) {
  const canUpload = may(me, "approve") && !me.is_local;
  const words = input({ type: "search", placeholder: "A name, or the words of a task" });
  const search = filters({ query: ["Search", words] }, query, () => skills.reload());
  const howToAdd = me.is_local ? "Add one with `skillcell add`." : "An approver can upload one.";
  /** @type {Listing<Skill>} */
  const skills = new Listing({
    path: "v1/skills",
    field: "skills",
    query: search.values,
    columns: COLUMNS,
    key: (skill) => skill.id,
    whenEmpty: () =>
      search.areSet()
        ? empty("skills", "No skill matches", "Try other words.")
        : empty("skills", "No skills yet", sentence(howToAdd)),
    signal,
  });
  const action = canUpload && button([icon("upload"), "Upload a skill"], upload, "primary");
  return [heading("Skills", "What agents can load and ask to run.", action), search.element, skills.element];
}
