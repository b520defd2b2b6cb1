// Calls the server. The key goes in a header and never in a cookie, so no other page can make the browser send it.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */
/** @typedef {{method?: string, query?: Query, json?: unknown, body?: Blob, signal?: AbortSignal}} Options */

/** A refusal by the server, or with the status 0 a failure to reach it. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {{code?: string, message?: string, hint?: string | null}} [error]
   */
  constructor(status, error = {}) {
    super(error.message ?? `The server answered with the status ${status}.`);
    this.status = status;
    this.code = error.code;
    this.hint = error.hint;
  }
}

let key = "";
let onRefused = () => {};

/**
 * @param {string} newKey
 * @param {() => void} [whenRefused] Is called when the server no longer takes it.
 */
export function useKey(newKey, whenRefused = () => {}) {
  [key, onRefused] = [newKey, whenRefused];
}

/**
 * A template tag that encodes each value. A list of segments stands for a path.
 * @param {TemplateStringsArray} fixed
 * @param {(string | string[])[]} values
 */
export function url(fixed, ...values) {
  return String.raw(fixed, ...values.map((value) => [value].flat().map(encodeURIComponent).join("/")));
}

/**
 * The query with its `?`, without the parameters that have no value.
 * @param {Query} query
 */
export function search(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/**
 * @param {string} path
 * @param {Options} [options]
 */
export async function request(path, { method = "GET", query = {}, json, body, signal } = {}) {
  const sent = key;
  const headers = new Headers({ Authorization: `Bearer ${sent}` });
  if (json || body) headers.set("Content-Type", json ? "application/json" : "application/octet-stream");
  const options = { method, headers, body: json ? JSON.stringify(json) : body, signal };
  const response = await fetch(path + search(query), options).catch(() => {
    signal?.throwIfAborted();
    throw new ApiError(0, { message: "The server cannot be reached.", hint: "Check that it is still running." });
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  if (response.status === 401 && sent === key) onRefused();
  throw new ApiError(response.status, reply?.error);
}

/**
 * @param {string} path
 * @param {Options} [options]
 * @returns {Promise<any>} The reply's JSON.
 */
export async function call(path, options) {
  const response = await request(path, options);
  return response.status === 204 ? null : response.json();
}

/** @param {unknown} error */
export function isNotFound(error) {
  return error instanceof ApiError && error.status === 404;
}

/**
 * Reads server-sent events. `EventSource` cannot send a header.
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<{name: string, data: any}>}
 */
export async function* events(path, signal) {
  const response = await request(path, { signal });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let piece = await reader?.read(); piece?.value !== undefined; piece = await reader?.read()) {
    const blocks = (unread + piece.value).split("\n\n");
    unread = blocks.pop() ?? "";
    for (const block of blocks) {
      const field = (/** @type {string} */ name) =>
        block
          .split("\n")
          .find((line) => line.startsWith(name))
          ?.slice(name.length)
          .trim();
      const [name, data] = [field("event:"), field("data:")];
      if (name && data) yield { name, data: JSON.parse(data) };
    }
  }
}

/**
 * Waits, but no longer than until the signal.
 * @param {number} seconds
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function pause(seconds, signal) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, signal.aborted ? 0 : seconds * 1000);
    signal.addEventListener("abort", end);
  });
}
