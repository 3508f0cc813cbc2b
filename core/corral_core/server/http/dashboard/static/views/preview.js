// The form for trying a queues.yaml, or taking nodes away, on a copy of the cluster.

import { changed, replace } from "../address.js";
import { get, once, preview } from "../api.js";
import { h } from "../dom.js";
import { card, empty, field, heading, problem, quiet } from "../parts.js";
import { ago, capital } from "../words.js";
import { outcome } from "./preview-outcome.js";

const MOST_BYTES = 4 * 2 ** 20;
const drafts = new Map(); // By resource manager. An edit survives a visit to another view.

export const title = () => "Preview";

export async function load(page) {
  const { memory, params } = page;
  if (memory.live === undefined) {
    memory.live = (await get("config")).text;
    if (params.drain) ask(page, params.drain);
  }
  return {};
}

const draft = (page) => drafts.get(page.cluster.rm_id) ?? page.memory.live;

function edit(page, text) {
  if (text === page.memory.live) drafts.delete(page.cluster.rm_id);
  else drafts.set(page.cluster.rm_id, text);
  page.redraw();
}

function ask(page, drain) {
  const { rm_id, partition } = page.cluster;
  const edited = drafts.has(rm_id);
  once(page, "preview", async () => {
    if (edited && !draft(page).trim()) throw new Error("The config is empty.");
    if (!edited && !drain) throw new Error("Edit the config, or name some nodes to take away.");
    return preview({
      rm_id,
      partition: edited ? "" : partition,
      config: edited ? draft(page) : "",
      drain,
    });
  });
}

/** As saved by any editor: in UTF-8, or in UTF-16 with its mark. */
async function read(file) {
  if (file.size > MOST_BYTES) throw new Error(`${file.name} is larger than 4 MiB.`);
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding =
    { "255,254": "utf-16le", "254,255": "utf-16be" }[`${bytes.slice(0, 2)}`] ?? "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes).replace(/\r\n?/g, "\n");
  } catch {
    throw new Error(`${file.name} is not text in UTF-8 or UTF-16.`);
  }
}

function form(page) {
  const onsubmit = (event) => {
    event.preventDefault();
    const drain = event.target.elements.drain.value.trim();
    replace(changed({ drain }));
    if (!page.memory.preview?.busy) ask(page, drain);
  };
  const open = ({ target }) => {
    const [file] = target.files;
    if (file) once(page, "preview", async () => edit(page, await read(file)));
    target.value = "";
  };
  return h(
    "form.form",
    { onsubmit },
    h("textarea", {
      name: "config",
      "aria-label": "queues.yaml",
      rows: 24,
      wrap: "off",
      spellcheck: "false",
      value: draft(page),
      oninput: (event) => edit(page, event.target.value),
    }),
    field(
      "Take nodes away",
      { name: "drain", value: page.params.drain ?? "", placeholder: "None" },
      "Their names, or a selector such as rack=r1",
    ),
    h(
      "div.actions",
      h("button.primary", "Preview"),
      h("label.button", "Open a file…", h("input.unseen", { type: "file", onchange: open })),
      drafts.has(page.cluster.rm_id) &&
        h("button", { type: "button", onclick: () => edit(page, page.memory.live) }, "Undo edits"),
    ),
  );
}

export function render(_, page) {
  const state = page.memory.preview ?? {};
  return [
    heading("Preview", quiet("What a change would do to the live cluster. Nothing is applied.")),
    h(
      "div.columns.narrow-first",
      card(
        "queues.yaml",
        quiet(drafts.has(page.cluster.rm_id) ? "edited" : "as in force"),
        form(page),
      ),
      card(
        "Outcome",
        state.answer && quiet(ago(state.at_ns, page.cluster.now_ns)),
        h(
          "div",
          { "aria-live": "polite" },
          state.busy
            ? empty("Playing it forward on a copy of the cluster…")
            : state.problem
              ? problem(state.problem.startsWith("the ") ? capital(state.problem) : state.problem)
              : state.answer
                ? outcome(state.answer)
                : empty(
                    "Edit the config or name some nodes, to see which queues change, who starts and who is evicted.",
                  ),
        ),
      ),
    ),
  ];
}
