// The requests that wait for an answer, kept current by a long poll.

import { call, pause } from "./api.js";

/** @import { Waiting } from "./types.js" */

const WAIT_SECONDS = 25;
const RETRY_SECONDS = 3;

/** A browser has six connections to a server for all its tabs, so a tab that is not seen holds none open. */
const HIDDEN_SECONDS = 10;

export class Pending extends EventTarget {
  /** @type {Waiting[] | null} The newest first, once they are known. */
  requests = null;
  /** @type {unknown} Why the last poll failed, if it did. */
  error = null;

  /** @param {AbortSignal} signal */
  async follow(signal) {
    let version = null;
    while (!signal.aborted) {
      try {
        /** @type {import("./api.js").Query} */
        const query = { version, wait_seconds: document.hidden || this.error ? 0 : WAIT_SECONDS };
        const reply = await call("console/api/inbox", { query, signal });
        [version, this.requests, this.error] = [reply.version, reply.requests, null];
      } catch (error) {
        this.error = error;
      }
      if (!signal.aborted) this.dispatchEvent(new Event("change"));
      await this.#rest(signal);
    }
  }

  /** @param {AbortSignal} signal */
  async #rest(signal) {
    if (!document.hidden) return pause(this.error ? RETRY_SECONDS : 0.25, signal);
    const seen = new AbortController();
    document.addEventListener("visibilitychange", () => seen.abort(), { signal: seen.signal });
    await pause(HIDDEN_SECONDS, seen.signal);
    seen.abort();
  }

  /**
   * Calls the listener now, and after each poll.
   * @param {() => void} listener
   * @param {AbortSignal} signal
   */
  watch(listener, signal) {
    this.addEventListener("change", listener, { signal });
    listener();
  }
}
