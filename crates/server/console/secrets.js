// The stored secrets. A value can be set, and is never read back.

import { call, url } from "./api.js";
import { el } from "./dom.js";
import { ask, field, input, listIn } from "./forms.js";
import { icon } from "./icons.js";
import { may } from "./route.js";
import { Listing } from "./table.js";
import { badge, button, chips, empty, heading, mono, muted, notice, toast, when } from "./widgets.js";

/** @import { Column } from "./table.js" */
/** @import { Me, Secret, Visit } from "./types.js" */

/**
 * @param {Me} me
 * @param {Secret} [old] The one to replace.
 */
async function set(me, old) {
  const name = input({ required: true, value: old?.name, readonly: Boolean(old) });
  const value = input({ type: "password", required: true });
  const skill = input({ value: old?.skill_name, readonly: Boolean(old) });
  const hosts = input({ value: old?.hosts.join(", ") });
  const whose = may(me, "admin")
    ? `It is for every user of ${me.tenant}.`
    : "It is your own, and only your runs get it.";
  const content = [
    !me.is_local && notice("plain", whose),
    field("Name", name, "The variable that a script reads, such as WEATHER_KEY."),
    field("Value", value, "It is stored encrypted, and never shown again."),
    field("Hosts", hosts, "If it is bound to hosts, a script sees only a placeholder, and the value goes only there."),
    field("Skill", skill, "With none, it is for any skill that is granted this name."),
  ];
  const action = () => {
    // With no `hosts` the server keeps the old ones, so only a person who has seen them can take them away.
    const bound = old || listIn(hosts).length > 0 ? listIn(hosts) : undefined;
    const json = { value: value.value, skill: skill.value.trim() || undefined, hosts: bound };
    return call(url`v1/secrets/${name.value.trim()}`, { method: "PUT", json });
  };
  const stored = await ask({ title: old ? `Replace ${old.name}` : "Set a secret", content, confirm: "Save", action });
  if (stored) toast(`Saved ${stored.name}.`);
}

/** @param {Secret} secret */
async function remove({ name, skill_name: skill }) {
  const isRemoved = await ask({
    title: `Remove ${name}`,
    content: el("p", "", "A run that needs it is refused until it has a value again."),
    confirm: "Remove",
    isDangerous: true,
    action: () => call(url`v1/secrets/${name}`, { method: "DELETE", query: { skill } }).then(() => true),
  });
  if (isRemoved) toast(`Removed ${name}.`);
}

/** @param {Visit} visit */
export function secretsScreen({ me, signal }) {
  const reload = () => secrets.reload();
  const actions = (/** @type {Secret} */ secret) =>
    secret.user === (may(me, "admin") ? null : me.user) && [
      button("Replace…", () => set(me, secret).then(reload), "small", `Replace ${secret.name}`),
      button("Remove…", () => remove(secret).then(reload), "small", `Remove ${secret.name}`),
    ];
  /** @type {Column<Secret>[]} */
  const columns = [
    ["Name", ({ name }) => el("strong", "", mono(name))],
    ["Bound to", ({ hosts }) => (hosts.length > 0 ? chips(hosts) : badge("Not bound", "warn")), "wide"],
    ["Skill", ({ skill_name }) => skill_name ?? muted("Any")],
    ["Owner", ({ user }) => user ?? muted(`All of ${me.tenant}`)],
    ["Set", ({ set_at }) => when(set_at), "tight"],
    ["Actions", actions, "buttons"],
  ];
  /** @type {Listing<Secret>} */
  const secrets = new Listing({
    path: "v1/secrets",
    field: "secrets",
    columns: columns.filter(([label]) => !me.is_local || label !== "Owner"),
    key: (secret) => JSON.stringify(secret),
    whenEmpty: () => empty("secrets", "No secrets yet", "Set one here, and then grant its name to a skill."),
    signal,
  });
  const action = button([icon("plus"), "Set a secret"], () => set(me).then(reload), "primary");
  return [heading("Secrets", "A skill gets a secret only by an approval that names it.", action), secrets.element];
}
