// The start: it finds the key, and shows the console or the form to sign in.

import { ApiError, call, useKey } from "./api.js";
import { el, fill } from "./dom.js";
import { closeDialogs, field, form, input } from "./forms.js";
import { brand, shell } from "./shell.js";
import { applyTheme } from "./theme.js";
import { failure, notice, sentence } from "./widgets.js";

/** @import { Content } from "./dom.js" */
/** @import { Me } from "./types.js" */

const STORED_KEY = "skillcell.key";
const ON_A_LAPTOP = "open the address that `skillcell console` printed.";
const root = document.getElementById("app") ?? document.body;

/** Ends whatever the page does with the current key. */
let signedIn = new AbortController();

/**
 * @param {string} key
 * @returns {Promise<Me>}
 */
async function identify(key) {
  if (!/^[!-~]+$/.test(key)) throw new ApiError(401, { message: "That is not a token." });
  useKey(key);
  return call("console/api/me");
}

/**
 * @param {string} key
 * @param {Me} me
 */
function enter(key, me) {
  signedIn = new AbortController();
  sessionStorage.setItem(STORED_KEY, key);
  const refusal = me.is_local
    ? `This key no longer works. To go on, ${ON_A_LAPTOP}`
    : "Your token has expired or was revoked. Sign in again.";
  useKey(key, () => signOut(notice("warn", sentence(refusal))));
  fill(
    root,
    shell(me, signedIn.signal, () => signOut()),
  );
}

/** @param {Content} [reason] */
function signOut(reason) {
  signedIn.abort();
  sessionStorage.removeItem(STORED_KEY);
  useKey("");
  closeDialogs();
  showSignIn(reason);
}

/** @param {Content} [reason] */
function showSignIn(reason) {
  const token = input({ type: "password", required: true });
  const help = sentence("An operator makes one with `skillcell token create`. Only this tab keeps it.");
  const signIn = async () => enter(token.value.trim(), await identify(token.value.trim()));
  const card = el("div", "card stack", el("h1", "", "Sign in"), reason);
  card.append(form(field("Token", token, help), el("button", "button primary", "Sign in"), signIn));
  const advice = el("p", "muted", sentence(`On your own machine, ${ON_A_LAPTOP}`));
  fill(root, el("main", "sign-in", brand(), card, advice));
  document.title = "Sign in · skillcell";
  token.focus();
}

/** Takes the key out of the address, so that it is neither on the screen nor in the tab's history. */
function takeKeyFromAddress() {
  if (!location.hash.startsWith("#key=")) return null;
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  history.replaceState(null, "", location.pathname);
  return key;
}

async function start() {
  signedIn.abort();
  const offered = takeKeyFromAddress();
  if (offered) {
    const me = await identify(offered).catch(() => null);
    // On a server a link could otherwise sign a person in to its author's tenant, and collect the secrets they set.
    if (me?.is_local) return enter(offered, me);
  }
  const stored = sessionStorage.getItem(STORED_KEY);
  if (!stored) return showSignIn(offered && notice("warn", "The key in that address does not work here."));
  try {
    enter(stored, await identify(stored));
  } catch (error) {
    if (error instanceof ApiError && error.status === 401) signOut(notice("warn", "Your key no longer works."));
    else showSignIn(failure(error, start));
  }
}

window.addEventListener("hashchange", () => location.hash.startsWith("#key=") && start());
applyTheme();
start();
