// What is in use, against the quotas.

import { call } from "./api.js";
import { el } from "./dom.js";
import { number, size } from "./format.js";
import { badge, chips, heading, later, muted, section } from "./widgets.js";

/** @import { Visit } from "./types.js" */

/** @type {[string, string, (amount: number) => string][]} */
const MEASURES = [
  ["concurrent_runs", "Runs that are going", number],
  ["queued_runs", "Runs that wait", number],
  ["pending_requests", "Pending requests", number],
  ["sessions", "Sessions", number],
  ["cells", "Cells", number],
  ["disk_bytes", "Disk", size],
];

/**
 * @param {string} label
 * @param {{used: number, limit: number | null}} measure
 * @param {(amount: number) => string} inWords
 */
function gauge(label, { used, limit }, inWords) {
  const isHigh = limit !== null && used >= limit * 0.8;
  const warning = isHigh && (used >= limit ? badge("Full", "bad") : badge("Nearly full", "warn"));
  return el(
    "li",
    "card padded gauge",
    el("div", "gauge-label", label, warning),
    el("p", "", el("strong", "", inWords(used)), muted(limit === null ? " with no quota" : ` of ${inWords(limit)}`)),
    limit !== null && el("progress", { class: isHigh && "high", value: used, max: limit || 1, "aria-label": label }),
  );
}

/** @param {string[] | null} hosts */
function hostCap(hosts) {
  if (!hosts) return el("p", "muted", "The operator has set no cap, so a grant can open any public host.");
  if (hosts.length === 0) return el("p", "muted", "The operator lets grants open no host.");
  return [el("p", "muted", "The operator lets grants open only these."), chips(hosts)];
}

/** @param {Visit} visit */
export function usageScreen({ me, signal }) {
  const load = async () => {
    const usage = await call("v1/usage", { signal });
    return [
      el(
        "ul",
        "gauges",
        MEASURES.map(([name, label, inWords]) => gauge(label, usage[name], inWords)),
      ),
      !me.is_local && section("Hosts", hostCap(usage.hosts)),
    ];
  };
  const summary = me.is_local ? "What is in use on this machine." : `What ${me.tenant} uses now, against its quotas.`;
  return [heading("Usage", summary), later(load)];
}
