// The frame around every screen: the navigation, the title, and which screen the address names.

import { auditScreen } from "./audit.js";
import { cellsScreen } from "./cells.js";
import { el, fill } from "./dom.js";
import { number, sentenceCase } from "./format.js";
import { closeDialogs } from "./forms.js";
import { grantsScreen } from "./grants.js";
import { icon } from "./icons.js";
import { inboxScreen } from "./inbox.js";
import { Pending } from "./pending.js";
import { currentRoute, may } from "./route.js";
import { runScreen } from "./run.js";
import { runsScreen } from "./runs.js";
import { secretsScreen } from "./secrets.js";
import { skillScreen } from "./skill.js";
import { skillsScreen } from "./skills.js";
import { switchTheme } from "./theme.js";
import { usageScreen } from "./usage.js";
import { button, empty, heading } from "./widgets.js";

/** @import { Content } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
/** @import { Me, Role, Visit } from "./types.js" */

/**
 * @typedef {object} Screen
 * @property {IconName} name
 * @property {Role} role The least that may use it.
 * @property {(visit: Visit, pending: Pending) => Content} open
 * @property {(visit: Visit) => Content} [openItem] For an address that goes on to an id.
 */

/** @type {Screen[]} */
const SCREENS = [
  { name: "inbox", role: "approve", open: inboxScreen },
  { name: "skills", role: "run", open: skillsScreen, openItem: skillScreen },
  { name: "runs", role: "run", open: runsScreen, openItem: runScreen },
  { name: "cells", role: "run", open: cellsScreen },
  { name: "grants", role: "approve", open: grantsScreen },
  { name: "secrets", role: "run", open: secretsScreen },
  { name: "audit", role: "admin", open: auditScreen },
  { name: "usage", role: "run", open: usageScreen },
];

export function brand() {
  return el("div", "brand", el("img", { src: "console/favicon.svg", alt: "", width: 24, height: 24 }), "skillcell");
}

/**
 * @param {Me} me
 * @param {() => void} signOut
 */
function account(me, signOut) {
  const [name, detail] = me.is_local ? ["This machine", "Local console"] : [me.user, `${me.tenant} · ${me.role}`];
  return el(
    "div",
    "account",
    el("div", "account-name", el("strong", "", name), el("span", "muted", detail)),
    button(icon("theme"), switchTheme, "quiet", "Switch between light and dark"),
    !me.is_local && button(icon("leave"), signOut, "quiet", "Sign out"),
  );
}

/** On a narrow screen the sidebar folds behind this button. */
function menuButton() {
  const menu = el(
    "button",
    { class: "button quiet menu", "aria-label": "Menu", "aria-expanded": "false" },
    icon("menu"),
  );
  menu.addEventListener("click", () => (menu.ariaExpanded = String(menu.ariaExpanded !== "true")));
  return menu;
}

function noSuchScreen() {
  const advice = "There is no such screen, or your role may not use it.";
  return [heading("Not available", null), el("div", "card", empty("warning", "Nothing to show here", advice))];
}

/**
 * @param {Me} me
 * @param {AbortSignal} signal Says that the person has signed out.
 * @param {() => void} signOut
 */
export function shell(me, signal, signOut) {
  const screens = SCREENS.filter(({ role }) => may(me, role));
  const [pending, menu, main] = [new Pending(), menuButton(), el("main", { tabindex: 0 })];
  const [waiting, waitingInBar] = [el("span", "count"), el("a", { class: "count", href: "#/inbox" })];
  const links = screens.map(({ name }) =>
    el("a", { href: `#/${name}` }, icon(name), sentenceCase(name), name === "inbox" && waiting),
  );
  let [shown, visit] = ["", new AbortController()];

  const showCount = () => {
    const total = pending.requests?.length ? number(pending.requests.length) : "";
    fill(waiting, total);
    fill(waitingInBar, total && `${total} waiting`);
    document.title = `${total && `(${total}) `}${sentenceCase(shown || "console")} · skillcell`;
  };

  const route = () => {
    if (!currentRoute().screen) history.replaceState(null, "", `#/${screens[0].name}`);
    const { screen: name, path, query } = currentRoute();
    const screen = screens.find((known) => known.name === name);
    menu.ariaExpanded = "false";
    closeDialogs();
    // The inbox follows the address by itself, so that its list keeps its place.
    if (name === "inbox" && shown === name) return;
    visit.abort();
    [shown, visit] = [screen?.name ?? "", new AbortController()];
    const open = (path.length > 0 && screen?.openItem) || screen?.open || noSuchScreen;
    const content = open({ me, path, query, signal: visit.signal }, pending);
    fill(main, shown === "inbox" ? content : el("div", "page stack", content));
    links.forEach((link, index) => (link.ariaCurrent = screens[index] === screen ? "page" : null));
    main.scrollTo(0, 0);
    main.focus();
    showCount();
  };

  window.addEventListener("hashchange", route, { signal });
  signal.addEventListener("abort", () => visit.abort());
  route();
  pending.watch(showCount, signal);
  if (may(me, "approve")) pending.follow(signal);
  const navigation = el("nav", { "aria-label": "Screens", click: () => (menu.ariaExpanded = "false") }, links);
  const skip = button("Skip to the content", () => main.focus(), "skip");
  const sidebar = el("header", "sidebar", skip, el("div", "bar", brand(), waitingInBar, menu), navigation);
  sidebar.append(account(me, signOut));
  return el("div", "shell", sidebar, main);
}
