// The cells that are alive, with their processes and ports.

import { call, url } from "./api.js";
import { el } from "./dom.js";
import { count, span } from "./format.js";
import { ask } from "./forms.js";
import { Listing } from "./table.js";
import { shorten } from "./text.js";
import { badge, button, chips, empty, heading, mono, muted, outsideLink, sentence, toast } from "./widgets.js";

/** @import { Cell, Port, Visit } from "./types.js" */

/** @param {Port} port */
function portChip({ port, url: address }) {
  return [mono(String(port)), address ? outsideLink(address, address) : muted("not published")];
}

/** @param {Cell} cell */
function processes({ processes }) {
  if (processes.length === 0) return muted("None");
  return el(
    "ul",
    "plain-list",
    processes.map(({ command }) => el("li", "", mono(shorten(command)))),
  );
}

/** @param {Visit} visit */
export function cellsScreen({ signal }) {
  const stop = async (/** @type {Cell} */ { id }) => {
    const stopped = await ask({
      title: "Stop this cell",
      content: el("p", "", "Its processes get three seconds to end, and its temporary files are removed."),
      confirm: "Stop",
      isDangerous: true,
      action: () => call(url`v1/cells/${id}`, { method: "DELETE" }),
    });
    if (!stopped) return;
    toast(`Stopped ${id}.`);
    await cells.reload();
  };
  /** @type {Listing<Cell>} */
  const cells = new Listing({
    path: "v1/cells",
    field: "cells",
    columns: [
      [
        "Cell",
        (cell) =>
          el(
            "div",
            "pair",
            el("strong", "", cell.skill_name ?? "No skill"),
            muted(cell.id),
            muted(cell.session_id ?? cell.workspace),
          ),
      ],
      ["Processes", processes, "wide"],
      ["Ports", ({ ports }) => (ports.length > 0 ? chips(ports, portChip, Infinity) : muted("None"))],
      [
        "Activity",
        (cell) => (cell.runs > 0 ? badge(count(cell.runs, "run"), "accent") : `Idle for ${span(cell.idle_seconds)}`),
        "tight",
      ],
      ["Actions", (cell) => button("Stop…", () => stop(cell), "small", `Stop ${cell.id}`), "buttons"],
    ],
    key: (cell) => cell.id,
    whenEmpty: () => empty("cells", "No cells are alive", sentence("A run with `keep` starts one.")),
    signal,
    refreshSeconds: 3,
  });
  return [heading("Cells", "Your sandboxes that last from one run to the next."), cells.element];
}
