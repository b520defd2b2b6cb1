// Builds elements. Every string that passes through here becomes text, with its hidden characters shown.

import { printable, visible } from "./text.js";

/**
 * @typedef {Node | string | null | undefined | false | Content[]} Content
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes
 */

/** @param {Content[]} content */
function nodesOf(content) {
  const nodes = document.createDocumentFragment();
  for (const part of content) {
    if (Array.isArray(part)) nodes.append(nodesOf(part));
    else if (part) nodes.append(typeof part === "string" ? visible(part) : part);
  }
  return nodes;
}

/**
 * A function among the attributes listens for the event of that name. A string in their place is the class.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} [attributes]
 * @param {Content[]} content
 */
export function el(tag, attributes = {}, ...content) {
  const element = document.createElement(tag);
  const named = typeof attributes === "string" ? { class: attributes || null } : attributes;
  for (const [name, value] of Object.entries(named)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, printable(String(value)));
  }
  element.append(nodesOf(content));
  return element;
}

/**
 * @param {Element} element
 * @param {Content[]} content
 */
export function fill(element, ...content) {
  element.replaceChildren(nodesOf(content));
}

/**
 * Makes these the children. Those that stay in order are not touched, so they keep their focus.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) {
    if (!wanted.has(child)) child.remove();
  }
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

let lastId = 0;

/** An id by which one element can name another. */
export function newId() {
  return `e${++lastId}`;
}
