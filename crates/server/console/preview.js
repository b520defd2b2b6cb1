// Previews and downloads of files. A file's name never decides how the browser treats its bytes.

import { request } from "./api.js";
import { fileText } from "./code.js";
import { el } from "./dom.js";
import { size } from "./format.js";
import { icon } from "./icons.js";
import { printable } from "./text.js";
import { button, notice } from "./widgets.js";

const TEXT_BYTES = 256 << 10;
const IMAGE_BYTES = 32 << 20;

/**
 * By how their first bytes look in hexadecimal. SVG is not among them, since it can hold a script.
 * @type {[RegExp, string][]}
 */
const IMAGES = [
  [/^89504e470d0a1a0a/, "image/png"],
  [/^ffd8ff/, "image/jpeg"],
  [/^474946383[79]61/, "image/gif"],
  [/^52494646.{8}57454250/, "image/webp"],
];

/** @param {Blob} bytes */
async function imageType(bytes) {
  const start = new Uint8Array(await bytes.slice(0, 12).arrayBuffer());
  const digits = Array.from(start, (byte) => byte.toString(16).padStart(2, "0")).join("");
  return IMAGES.find(([pattern]) => pattern.test(digits))?.[1];
}

/**
 * Reads as much as a preview can show, and then stops the transfer.
 * @param {Response} response
 */
async function readStart(response) {
  const reader = response.body?.getReader();
  /** @type {BlobPart[]} */
  const pieces = [];
  let length = 0;
  const readPast = async (/** @type {number} */ most) => {
    while (length <= most) {
      const piece = await reader?.read();
      if (!piece?.value) break;
      pieces.push(piece.value);
      length += piece.value.length;
    }
    return new Blob(pieces);
  };
  const type = await imageType(await readPast(TEXT_BYTES));
  const bytes = await readPast(type ? IMAGE_BYTES : TEXT_BYTES);
  await reader?.cancel();
  return { bytes, type };
}

/**
 * @param {Blob} bytes
 * @param {string} path
 */
function image(bytes, path) {
  if (bytes.size > IMAGE_BYTES) return notice("plain", `An image of over ${size(IMAGE_BYTES)} has no preview.`);
  const picture = el("img", { src: URL.createObjectURL(bytes), alt: `Preview of ${path}` });
  const frame = el("div", "picture", picture);
  picture.addEventListener("error", () => frame.replaceWith(notice("plain", "This image cannot be shown.")));
  for (const end of ["load", "error"]) picture.addEventListener(end, () => URL.revokeObjectURL(picture.src));
  return frame;
}

/**
 * @param {Blob} bytes
 * @param {string} path
 */
async function text(bytes, path) {
  const start = new Uint8Array(await bytes.slice(0, TEXT_BYTES).arrayBuffer());
  if (start.includes(0)) return notice("plain", "This file is neither text nor an image, so it has no preview.");
  const isCut = bytes.size > TEXT_BYTES;
  const content = new TextDecoder("utf-8", { ignoreBOM: true }).decode(start, { stream: isCut });
  return fileText({ path, content, note: isCut ? `Only its first ${size(TEXT_BYTES)} are shown.` : null });
}

/**
 * @param {string} address
 * @param {string} path
 */
async function download(address, path) {
  const bytes = new Blob([await (await request(address)).blob()], { type: "application/octet-stream" });
  const link = el("a", { href: URL.createObjectURL(bytes), download: printable(path.split("/").at(-1) ?? "") });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

/**
 * @param {string} address Where the file's raw bytes are.
 * @param {string} path
 * @param {AbortSignal} signal
 */
export async function preview(address, path, signal) {
  const { bytes, type } = await readStart(await request(address, { signal }));
  const content = type ? image(new Blob([bytes], { type }), path) : await text(bytes, path);
  const save = button([icon("download"), "Download"], () => download(address, path), "small", `Download ${path}`);
  return el("div", "", content, el("div", "file-actions", save));
}
