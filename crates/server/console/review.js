// One request as a person judges it: who asks, what runs, what it gets, what has changed, and the code.

import { call, url } from "./api.js";
import { changeList, command, fileCard, fileList, fileText, remoteFileCard, source } from "./code.js";
import { el } from "./dom.js";
import { count, date, span } from "./format.js";
import { icon } from "./icons.js";
import { badge, chips, facts, mono, muted, notice, section, sentence } from "./widgets.js";

/** @import { Content } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
/** @import { ApprovalRequest, LocalAccess, Package, Review } from "./types.js" */

/**
 * Each port and folder that it gives.
 * @param {LocalAccess} access
 */
export function localInWords({ publish, read, write }) {
  const folders = [...write.map((path) => `write ${path}`), ...read.map((path) => `read ${path}`)];
  return publish ? ["publish its ports", ...folders] : folders;
}

/** @param {ApprovalRequest} request */
export function standing({ skill_name, changes }) {
  if (!skill_name) return null;
  if (!changes) return badge("No earlier grant", "accent");
  const isChanged = Object.values(changes).some((list) => list.length > 0);
  return isChanged ? badge("Changed since its last grant", "warn") : badge("Unchanged since its last grant", "good");
}

/** @param {Package} item */
function packageChip({ name, versions, is_program, is_new, source }) {
  const details = [...versions, is_program && "program", source && `from ${source}`].filter(Boolean).join(", ");
  return [mono(name), details && muted(details), is_new && badge("new", "warn")];
}

/**
 * What it reaches, gets and installs. A kind of which it has none has no content.
 * @param {Review} review
 * @returns {[IconName, string, Content][]}
 */
export function reach({ request, packages }) {
  const named = (/** @type {string} */ name) => [
    mono(name),
    name === "*" && badge("every public host", "bad"),
    request.blocked_hosts.includes(name) && badge("was blocked", "warn"),
    request.configured.includes(name) && muted("given already"),
  ];
  const [now, perhaps] = [packages.filter((one) => one.is_needed_now), packages.filter((one) => !one.is_needed_now)];
  const installs = [
    now.length > 0 && chips(now, packageChip),
    request.programs_megabytes > 0 && el("p", "muted", `Programs download about ${request.programs_megabytes} MB.`),
    perhaps.length > 0 && [el("p", "muted", "If needed later"), chips(perhaps, packageChip)],
  ];
  const write = request.workspace ? [request.workspace] : [];
  const own = [...localInWords({ publish: false, read: request.inputs, write }), ...localInWords(request.local_access)];
  return [
    ["network", "Network", request.hosts.length > 0 && chips(request.hosts, named)],
    ["secrets", "Secrets", request.secrets.length > 0 && chips(request.secrets, named)],
    ["download", "Installs", packages.length > 0 && installs],
    ["folder", "Folders", own.length > 0 && chips(own)],
  ];
}

/** @type {Record<string, string>} */
const NONE = { Network: "No network", Secrets: "No secrets", Installs: "Nothing", Folders: "Only a managed workspace" };

/** @param {Review} review */
function reachCard(review) {
  const offer = localInWords(review.request.offer);
  const rows = reach(review);
  if (offer.length > 0) {
    rows.push(["plus", "Also wants", [chips(offer), el("p", "muted", "Only “Always allow” can give these.")]]);
  }
  return el(
    "dl",
    "card reach",
    rows.map(([sign, label, content]) =>
      el("div", "", el("dt", "", icon(sign), label), el("dd", "", content || muted(NONE[label]))),
    ),
  );
}

/** @param {Review} review */
function top({ request, command }) {
  const verb = command ? "asks to run this command" : "asks for a grant";
  return el(
    "div",
    "request-heading",
    el("div", "request-title", el("h1", "", request.skill_name ?? "A command with no skill"), standing(request)),
    el("p", "muted", request.user ? el("strong", "", request.user) : "A program on this machine", ` ${verb}.`),
  );
}

/** @param {Review} review */
function particulars({ request_id, request, expires_at }) {
  return el(
    "div",
    "card padded",
    facts([
      ["Time limit", request.timeout_seconds > 0 && span(request.timeout_seconds)],
      ["Skill's folder", request.skill_path && mono(request.skill_path)],
      ["Files from outside it", request.outside.length > 0 && chips(request.outside)],
      ["Digest", request.digest && mono(request.digest)],
      ["Request", mono(request_id)],
      ["Expires", date(expires_at)],
    ]),
  );
}

/**
 * What else steers the command.
 * @param {ApprovalRequest} request
 */
export function circumstances({ stdin, work_dir, variables }) {
  return [
    (work_dir || variables.length > 0) &&
      facts([
        ["Starts in", work_dir && mono(work_dir)],
        ["Sets the variables", variables.length > 0 && chips(variables)],
      ]),
    stdin && fileCard("Standard input", muted("its start"), () => source(stdin), true),
  ];
}

/**
 * @param {Review} review
 * @param {AbortSignal} signal
 */
export function reviewOf(review, signal) {
  const { request_id: id, request, script, changes } = review;
  const others = review.files.filter((path) => path !== script?.path);
  const otherFile = (/** @type {string} */ path) =>
    remoteFileCard(path, null, async () =>
      fileText(await call(url`v1/approvals/${id}/files/${path.split("/")}`, { signal })),
    );
  const wasBlocked = "This run has been made already, and was kept from a host. If you allow that, it can run again.";
  return el(
    "div",
    "stack",
    top(review),
    review.command && command(review.command),
    circumstances(request),
    request.blocked_hosts.length > 0 && notice("accent", wasBlocked),
    request.notes.map((note) => notice("warn", sentence(note))),
    reachCard(review),
    changes.length > 0 &&
      section(`Changes since the last grant (${count(changes.length, "file")})`, changeList(changes)),
    script &&
      section(
        "Script",
        fileCard(script.path, null, () => fileText(script), true),
      ),
    others.length > 0 &&
      section(script ? "Other files of the skill" : "Files of the skill", fileList(others, otherFile)),
    section("Details", particulars(review)),
  );
}
