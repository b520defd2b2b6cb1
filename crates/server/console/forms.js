// Fields, filter bars and dialogs.

import { el, fill, newId } from "./dom.js";
import { rememberQuery } from "./route.js";
import { button, failure } from "./widgets.js";

/** @import { Content } from "./dom.js" */
/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */

/** @param {import("./dom.js").Attributes} [attributes] */
export function input(attributes = {}) {
  return el("input", { type: "text", autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

/** @param {string[][]} choices Each as its value and its label. */
export function select(choices) {
  return el(
    "select",
    {},
    choices.map(([value, label]) => el("option", { value }, label)),
  );
}

/**
 * @param {string} label
 * @param {Control} control
 * @param {Content} [help]
 */
export function field(label, control, help) {
  control.id = newId();
  const advice = help && el("p", { class: "muted", id: newId() }, help);
  if (advice) control.setAttribute("aria-describedby", advice.id);
  return el("div", "field", el("label", { for: control.id }, label), control, advice);
}

/**
 * A radio button or a checkbox, with its label.
 * @param {HTMLInputElement} control
 * @param {Content[]} label
 */
export function choice(control, ...label) {
  return el("label", "choice", control, el("span", "", ...label));
}

/**
 * The items of a list that was typed with commas or spaces.
 * @param {Control} control
 */
export function listIn(control) {
  return control.value.split(/[\s,]+/).filter(Boolean);
}

/**
 * Controls that narrow a list. Their values are kept in the address.
 * @param {Record<string, [string, Control]>} controls By parameter, each with its label.
 * @param {URLSearchParams} query
 * @param {() => void} onChange
 */
export function filters(controls, query, onChange) {
  const named = Object.entries(controls);
  const values = () => Object.fromEntries(named.map(([name, [, control]]) => [name, control.value.trim()]));
  const element = el(
    "div",
    { class: "filters", role: "search" },
    named.map(([, pair]) => field(...pair)),
  );
  for (const [name, [, control]] of named) control.value = query.get(name) ?? "";
  let timer = 0;
  element.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      if (!element.isConnected) return;
      rememberQuery(values());
      onChange();
    }, 200);
  });
  return { element, values, areSet: () => Object.values(values()).some(Boolean) };
}

/**
 * A form that runs its action once at a time, and shows a failure above its buttons.
 * @param {Content} content
 * @param {Content} buttons
 * @param {() => Promise<unknown>} action
 */
export function form(content, buttons, action) {
  const problem = el("div", "form-problem");
  const element = el("form", "form", el("div", "form-body stack", content), problem, el("div", "actions", buttons));
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(problem);
    await action().catch((error) => fill(problem, failure(error)));
    element.ariaBusy = null;
  });
  return element;
}

/**
 * Asks before an action, and stays open if that fails.
 * @template T
 * @param {{title: string, content: Content, confirm: string, isDangerous?: boolean, action: () => Promise<T>}} question
 * @returns {Promise<T | undefined>} What the action gave, or nothing if the person cancelled.
 */
export function ask({ title, content, confirm, isDangerous, action }) {
  // The focus starts on the title, so that a key which is held down confirms nothing.
  const name = el("h2", { id: newId(), tabindex: -1, autofocus: true }, title);
  const dialog = el("dialog", { "aria-labelledby": name.id }, name);
  const submit = el("button", `button ${isDangerous ? "danger" : "primary"}`, confirm);
  // Nor does the second half of a double click, which may land where this button has just appeared.
  submit.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
  /** @type {T | undefined} */
  let result;
  const cancel = button("Cancel", () => body.ariaBusy || dialog.close());
  const body = form(content, [cancel, submit], async () => {
    result = await action();
    dialog.close();
  });
  dialog.addEventListener("cancel", (event) => body.ariaBusy && event.preventDefault());
  dialog.append(body);
  document.body.append(dialog);
  dialog.showModal();
  const scroller = body.firstElementChild;
  if (scroller && scroller.scrollHeight > scroller.clientHeight) scroller.setAttribute("tabindex", "0");
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(result);
    });
  });
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
