// The small parts that screens are made of.

import { ApiError } from "./api.js";
import { el, fill, newId } from "./dom.js";
import { date, number, relative } from "./format.js";
import { icon } from "./icons.js";

/** @import { Content } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
/** @typedef {"plain" | "good" | "warn" | "bad" | "accent"} Tone */

/**
 * While its action is under way it takes no second click, but keeps the focus. A failure is shown as a toast.
 * @param {Content} label
 * @param {() => unknown} action
 * @param {string} [style]
 * @param {string} [spokenLabel] For a button whose label is clear only from its place.
 */
export function button(label, action, style = "", spokenLabel) {
  const element = el("button", { type: "button", class: `button ${style}`, "aria-label": spokenLabel }, label);
  element.addEventListener("click", async () => {
    if (element.ariaDisabled) return;
    element.ariaDisabled = "true";
    try {
      await action();
    } catch (error) {
      toast(explain(error), "bad");
    }
    element.ariaDisabled = null;
  });
  return element;
}

/**
 * @param {Content} label
 * @param {Tone} [tone]
 */
export function badge(label, tone = "plain") {
  return el("span", `badge ${tone}`, label);
}

/** @param {string} text */
export function muted(text) {
  return el("span", "muted", text);
}

/** @param {string} text */
export function mono(text) {
  return el("code", "", text);
}

/** @param {number} time In seconds since 1970. */
export function when(time) {
  return el("time", { title: date(time) }, relative(time));
}

/**
 * A link that leaves the console, or only its label if the address is not a web page's.
 * @param {string} address
 * @param {Content} [label]
 */
export function outsideLink(address, label) {
  if (!/^https?:\/\//i.test(address) || !URL.canParse(address)) return el("span", "", label);
  return el("a", { href: new URL(address).href, target: "_blank", rel: "noopener noreferrer" }, label);
}

/**
 * Values side by side. Of a long list it shows the first, and a button for more.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => Content} [show]
 */
export function chips(items, show = (item) => mono(String(item)), first = 40) {
  const list = el("ul", "chips");
  const showUpTo = (/** @type {number} */ end) => {
    const more = end < items.length && button(`${number(items.length - end)} more`, () => showUpTo(end + 500), "link");
    fill(
      list,
      items.slice(0, end).map((item) => el("li", "chip", show(item))),
      more && el("li", "", more),
    );
  };
  showUpTo(first);
  return list;
}

/**
 * Labelled values. Those with no value are left out.
 * @param {[string, Content][]} pairs
 */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return el(
    "dl",
    "facts",
    given.map(([label, value]) => el("div", "", el("dt", "", label), el("dd", "", value))),
  );
}

/**
 * @param {Tone} tone
 * @param {Content[]} content
 */
export function notice(tone, ...content) {
  const sign = tone === "good" ? "check" : tone === "warn" || tone === "bad" ? "warning" : "info";
  return el("div", `notice ${tone}`, icon(sign), el("div", "", ...content));
}

/**
 * The server's sentence, with what it writes between backticks as code.
 * @param {string} text
 */
export function sentence(text) {
  return el(
    "span",
    "",
    text.split("`").map((part, index) => (index % 2 ? mono(part) : part)),
  );
}

/** @param {unknown} error */
function explain(error) {
  const hint = error instanceof ApiError && error.hint ? ` ${error.hint}` : "";
  return sentence(error instanceof Error ? error.message + hint : String(error));
}

/**
 * @param {unknown} error
 * @param {() => unknown} [retry]
 */
export function failure(error, retry) {
  return el(
    "div",
    { role: "alert" },
    notice("bad", explain(error), retry && [" ", button("Try again", retry, "link")]),
  );
}

/**
 * @param {IconName} sign
 * @param {string} title
 * @param {Content} [advice]
 * @param {Content} [action]
 */
export function empty(sign, title, advice, action) {
  return el("div", "empty", icon(sign), el("p", "empty-title", title), advice && el("p", "muted", advice), action);
}

export function loading() {
  return el("div", { class: "loading", role: "status" }, el("span", "unseen", "Loading"), el("i"), el("i"), el("i"));
}

/**
 * A place for content that takes a call to the server: it shows the wait, and then the content or the error.
 * @param {() => Promise<Content>} build
 */
export function later(build, style = "stack") {
  const place = el("div", style);
  const attempt = async () => {
    fill(place, loading());
    fill(place, await build().catch((error) => failure(error, attempt)));
  };
  attempt();
  return place;
}

/**
 * @param {Content} message
 * @param {Tone} [tone]
 */
export function toast(message, tone = "good") {
  const element = notice(tone, message);
  document.getElementById("toasts")?.replaceChildren(element);
  setTimeout(() => element.remove(), tone === "good" ? 5000 : 15000);
}

/**
 * @param {Content} title
 * @param {Content} summary
 * @param {Content[]} actions
 */
export function heading(title, summary, ...actions) {
  const words = el("div", "heading-words", el("h1", "", title), summary && el("p", "muted", summary));
  return el("header", "heading", words, el("div", "actions", ...actions));
}

/**
 * @param {string} title
 * @param {Content[]} content
 */
export function section(title, ...content) {
  return el("section", "section", el("h2", "", title), ...content);
}

/**
 * @param {string} address
 * @param {string} label
 */
export function backLink(address, label) {
  return el("a", { class: "back", href: address }, icon("back"), label);
}

/**
 * @param {[string, () => Content][]} panels Each is built when its tab is chosen.
 * @param {string | null} first
 * @param {(label: string) => void} onChoice
 */
export function tabs(panels, first, onChoice) {
  const panel = el("div", { class: "stack", role: "tabpanel", id: newId() });
  const handles = panels.map(([label]) => el("button", { role: "tab", id: newId(), "aria-controls": panel.id }, label));
  const show = (/** @type {number} */ chosen) => {
    handles.forEach((handle, index) => {
      handle.ariaSelected = String(index === chosen);
      handle.tabIndex = index === chosen ? 0 : -1;
    });
    panel.setAttribute("aria-labelledby", handles[chosen].id);
    fill(panel, panels[chosen][1]());
  };
  handles.forEach((handle, index) => {
    handle.addEventListener("click", () => {
      handle.focus();
      show(index);
      onChoice(panels[index][0]);
    });
    handle.addEventListener("keydown", ({ key }) => {
      const step = Number(key === "ArrowRight") - Number(key === "ArrowLeft");
      if (step) handles.at((index + step) % handles.length)?.click();
    });
  });
  show(
    Math.max(
      panels.findIndex(([label]) => label === first),
      0,
    ),
  );
  return el("div", "stack", el("div", { class: "tabs", role: "tablist" }, handles), panel);
}
