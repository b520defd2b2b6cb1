// The place in the console, which is kept in the address's fragment, and who may go where.

import { search } from "./api.js";

/** @import { Query } from "./api.js" */
/** @import { Me, Role } from "./types.js" */

const ROLES = ["run", "approve", "admin"];

/**
 * The server decides. This only keeps from view what it would refuse.
 * @param {Me} me
 * @param {Role} role
 */
export function may(me, role) {
  return ROLES.indexOf(me.role) >= ROLES.indexOf(role);
}

/** `#/runs/ID?a=b` has the screen `runs`, the path `[ID]` and that query. */
export function currentRoute() {
  const [place, query] = location.hash.slice(2).split("?");
  const [screen, ...path] = place.split("/").filter(Boolean).map(decode);
  return { screen, path, query: new URLSearchParams(query) };
}

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

/**
 * Keeps a screen's filters in the address, with no new entry in the history.
 * @param {Query} query
 */
export function rememberQuery(query) {
  history.replaceState(null, "", location.hash.split("?")[0] + search(query));
}

/** Builds the current screen anew. */
export function reopen() {
  window.dispatchEvent(new Event("hashchange"));
}
