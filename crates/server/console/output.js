// A run's output as it arrives. Only the latest part stays on the page, so that a flood cannot freeze it.

import { ApiError, events, url } from "./api.js";
import { el, fill } from "./dom.js";
import { size } from "./format.js";
import { boundary, visible } from "./text.js";

/** @import { RunResult } from "./types.js" */

const MOST_CHARACTERS = 300000;
const MOST_PIECES = 2000;
const PIECE_CHARACTERS = 16000;
const DRAW_MILLISECONDS = 100;

export class Output {
  #text = el("pre", { class: "output", tabindex: 0, role: "log", "aria-label": "Output", "aria-live": "off" });
  #state = el("p", "code-note", "Waiting for output…");
  #cut = el("p", { class: "unshown", hidden: true }, "Earlier output is no longer shown.");
  element = el("div", "card", this.#cut, this.#text, this.#state);
  /** @type {{stream: string, text: string, node?: Element}[]} Those with no node are not drawn yet. */
  #pieces = [];
  #characters = 0;
  #timer = 0;

  /**
   * @param {string} id
   * @param {AbortSignal} signal
   * @returns {Promise<RunResult>}
   */
  async follow(id, signal) {
    for await (const { name, data } of events(url`v1/runs/${id}/events`, signal)) {
      if (name === "stdout" || name === "stderr") this.#add(name, data.text);
      if (name === "skipped") this.#add("skipped", `\n${size(data.bytes)} of output are left out here.\n`);
      if (name === "result") return this.#end(data);
      if (name === "error") {
        this.#end({ stdout: null, stderr: null });
        throw new ApiError(0, data.error);
      }
    }
    throw new ApiError(0, { message: "The output broke off." });
  }

  /**
   * @template {Pick<RunResult, "stdout" | "stderr">} T
   * @param {T} result
   */
  #end(result) {
    if (this.#pieces.length === 0) {
      this.#add("stdout", result.stdout ?? "");
      this.#add("stderr", result.stderr ?? "");
    }
    this.#draw();
    fill(this.#state, this.#pieces.length === 0 && "It printed nothing.");
    return result;
  }

  /**
   * @param {string} stream
   * @param {string} text
   */
  #add(stream, text) {
    if (!text) return;
    const last = this.#pieces.at(-1);
    if (last && !last.node && last.stream === stream && last.text.length < PIECE_CHARACTERS) last.text += text;
    else this.#pieces.push({ stream, text });
    this.#characters += text.length;
    this.#timer ||= setTimeout(() => this.#draw(), DRAW_MILLISECONDS);
  }

  #dropOldest() {
    while (this.#characters > MOST_CHARACTERS || this.#pieces.length > MOST_PIECES) {
      const [first] = this.#pieces;
      const excess = this.#characters - MOST_CHARACTERS;
      const isTrimmed = !first.node && excess > 0 && excess + 2 < first.text.length;
      const dropped = isTrimmed ? boundary(first.text, excess + 1) : first.text.length;
      first.text = first.text.slice(dropped);
      if (!first.text) this.#pieces.shift()?.node?.remove();
      this.#characters -= dropped;
      this.#cut.hidden = false;
    }
  }

  #draw() {
    clearTimeout(this.#timer);
    this.#timer = 0;
    const box = this.#text;
    const wasAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    this.#dropOldest();
    for (const piece of this.#pieces) {
      piece.node ??= box.appendChild(el("span", piece.stream, visible(piece.text.replaceAll("\r\n", "\n"), "code")));
    }
    fill(this.#state, "Following its output…");
    if (wasAtEnd) box.scrollTop = box.scrollHeight;
  }
}
