// The stored grants, and the dialogs that give and revoke them.

import { call, url } from "./api.js";
import { lifetimeSelect } from "./decision.js";
import { el } from "./dom.js";
import { actorName, count, shortDigest } from "./format.js";
import { ask, choice, field, input, listIn } from "./forms.js";
import { localInWords } from "./review.js";
import { reopen } from "./route.js";
import { Listing } from "./table.js";
import { button, chips, empty, facts, heading, muted, notice, toast, when } from "./widgets.js";

/** @import { Column } from "./table.js" */
/** @import { Grant, LoadedSkill, Me, Need, Needs, Visit } from "./types.js" */

/**
 * @param {string} advice
 * @param {Need[]} named
 */
function withNamed(advice, named) {
  const names = named.slice(0, 10).map(({ name }) => name);
  return names.length > 0 ? `${advice} The skill names ${names.join(", ")}.` : advice;
}

/**
 * Approves a skill as it is now, with no request.
 * @param {LoadedSkill} skill
 * @param {Me} me
 */
export async function grantSkill(skill, me) {
  /** @type {Needs} */
  const needs = await call(url`v1/skills/${skill.id}/needs`);
  const installs = [...needs.python_packages, ...needs.node_packages, ...needs.programs].map(({ name }) => name);
  const [hosts, secrets, user, lifetime] = [input(), input(), input(), lifetimeSelect()];
  const action = async () => {
    const { digest } = await call(url`v1/skills/${skill.id}`);
    if (digest !== skill.digest) throw new Error("The skill has changed since you opened it. Load the page again.");
    const limits = { user: user.value.trim() || undefined, expires_in_seconds: Number(lifetime.value) || undefined };
    const json = { skill: skill.id, hosts: listIn(hosts), secrets: listIn(secrets), ...limits };
    return call("v1/grants", { method: "POST", json });
  };
  const content = [
    notice("accent", "A grant covers any command with this skill, and its packages and programs, until it changes."),
    me.is_local && notice("plain", "It holds in managed workspaces only. For a folder of yours, answer a request."),
    installs.length > 0 && facts([["Uses", chips(installs)]]),
    field("Hosts", hosts, withNamed("With none, it has no network.", needs.hosts)),
    field("Secrets", secrets, withNamed("By their names.", needs.secrets)),
    !me.is_local && field("User", user, `With none, it holds for every user of ${me.tenant}.`),
    field("For how long", lifetime),
  ];
  if (!(await ask({ title: `Grant ${skill.name}`, content, confirm: "Grant", action }))) return;
  toast(`Granted ${skill.name}.`);
  reopen();
}

/**
 * @param {Grant} grant
 * @param {Me} me
 */
async function revoke({ skill_name: skill, user }, me) {
  const name = skill ?? "commands with no skill";
  const onlyUser = el("input", { type: "radio", name: "whose", checked: Boolean(user) });
  const whose = user
    ? el(
        "fieldset",
        "",
        el("legend", "", "Whose grants"),
        choice(onlyUser, `Only those of ${user}`),
        choice(el("input", { type: "radio", name: "whose" }), "Those of every user"),
      )
    : !me.is_local && notice("warn", "The grants that single users have for it go too.");
  const query = () => ({ skill, no_skill: skill ? null : true, user: onlyUser.checked ? user : null });
  const revoked = await ask({
    title: `Revoke ${name}`,
    content: [
      el("p", "", "This removes its grants and pending requests, and ends the runs and cells they allowed."),
      whose,
    ],
    confirm: "Revoke",
    isDangerous: true,
    action: () => call("v1/grants", { method: "DELETE", query: query() }),
  });
  if (revoked) toast(`Revoked ${count(revoked.grants.length, "grant")} for ${name}.`);
}

/** @param {Grant} grant */
function opens(grant) {
  /** @type {[string, string[]][]} */
  const kinds = [
    ["Network", grant.hosts],
    ["Secrets", grant.secrets],
    ["Installs", grant.packages],
    ["Also", localInWords(grant)],
  ];
  const given = kinds.filter(([, items]) => items.length > 0);
  return given.length > 0
    ? facts(given.map(([label, items]) => [label, chips(items, undefined, 8)]))
    : muted("Nothing more");
}

/** @param {string} place */
function placeInWords(place) {
  return place === "managed" ? "In managed workspaces" : place === "anywhere" ? "In every folder" : `In ${place}`;
}

/** @param {Visit} visit */
export function grantsScreen({ me, signal }) {
  const revokeButton = (/** @type {Grant} */ grant) => {
    const label = `Revoke ${grant.skill_name ?? "commands with no skill"}${grant.user ? ` for ${grant.user}` : ""}`;
    return button("Revoke…", () => revoke(grant, me).then(() => grants.reload()), "small", label);
  };
  /** @type {Column<Grant>[]} */
  const columns = [
    [
      "Skill",
      ({ skill_name, digest }) =>
        el("div", "pair", el("strong", "", skill_name ?? "No skill"), digest && muted(shortDigest(digest))),
    ],
    [
      "Holds",
      ({ user, place }) =>
        el(
          "div",
          "pair",
          !me.is_local && el("span", "", user ? `For ${user}` : "For every user"),
          muted(placeInWords(place)),
        ),
    ],
    ["Opens", opens, "wide"],
    [
      "Granted",
      ({ granted_at, granted_by }) =>
        el("div", "pair", when(granted_at), granted_by && muted(`by ${actorName(granted_by)}`)),
    ],
    ["Expires", ({ expires_at }) => (expires_at ? when(expires_at) : muted("Never")), "tight"],
    ["Actions", revokeButton, "buttons"],
  ];
  /** @type {Listing<Grant>} */
  const grants = new Listing({
    path: "v1/grants",
    field: "grants",
    columns,
    key: (grant) => JSON.stringify(grant),
    whenEmpty: () =>
      empty("grants", "No grants yet", "Answer a request with “Always allow”, or grant a skill on its page."),
    signal,
  });
  return [
    heading("Grants", "What can run with no question. A grant no longer applies once its skill changes."),
    grants.element,
  ];
}
