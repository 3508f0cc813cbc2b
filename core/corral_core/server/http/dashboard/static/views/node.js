// One node: its resources, devices, holds, work and attributes.

import { get } from "../api.js";
import { meter } from "../charts.js";
import { h } from "../dom.js";
import { DEVICE_STATES, STATUSES } from "../map.js";
import {
  appLink,
  card,
  colour,
  empty,
  facts,
  heading,
  link,
  pager,
  pill,
  quiet,
  table,
  tile,
} from "../parts.js";
import { amounts, capital, date, fraction, inOrder, label, of, some, until } from "../words.js";
import { memberTable } from "./application.js";

const PURPOSES = new Map(
  Object.entries({
    freed: "Work was evicted for it",
    mending: "It replaces a member that its gang lost",
    minimum: "Its gang has declared more members",
    required: "It can run on no other node",
    waiting: "It is first in line, and blocked",
  }),
);
const MOST_DEVICES = 256;

export const tab = "nodes";
export const title = ({ id }) => id ?? "Node";
export const load = ({ params: { id, offset } }) => get("node", { id, offset });

function devices({ node, cells }) {
  return card(
    "Devices",
    node.devices.length > MOST_DEVICES && quiet(`the first ${MOST_DEVICES}`),
    h(
      "ul.devices",
      node.devices.slice(0, MOST_DEVICES).map(({ device, available }, i) => {
        const { state, colour: index, application_id } = cells[i];
        const notes = [
          ...Object.entries(device.groups).map((pair) => pair.join(" ")),
          ...device.tags,
        ];
        return h(
          "li",
          { key: device.id },
          h("span.branch", h("i.cell", { class: `${state} ${colour(index)}` }), h("b", device.id)),
          quiet(capital(DEVICE_STATES.get(state))),
          application_id !== undefined && appLink(application_id),
          state === "shared" && quiet(`${amounts(available)} left`),
          notes.length > 0 && quiet(some(notes, 4)),
        );
      }),
    ),
  );
}

export function render(data, { cluster: { now_ns } }) {
  const { node, holds, statuses, maintenance_ns: window } = data;
  const tone = (status) => (["down", "fault"].includes(status) ? "bad" : "warn");
  return [
    heading(
      node.node_id,
      statuses.map((status) => pill(STATUSES.get(status), tone(status))),
      h("div.aside", link("preview", { drain: node.node_id }, "What if it were drained?")),
    ),
    window &&
      h(
        "p.note",
        `Maintenance from ${date(window[0])}${window[1] ? ` to ${date(window[1])}` : ""}.`,
      ),
    h(
      "div.tiles",
      { key: "tiles" },
      inOrder(Object.keys(node.capacity))
        .filter((name) => node.capacity[name])
        .map((name) => {
          const max = node.capacity[name];
          const allocated = max - (of(node.available, name) ?? 0);
          const text = fraction(name, allocated, max);
          return tile(
            `${capital(label(name))} in use`,
            text,
            null,
            meter({ allocated, max }, max, text),
          );
        }),
    ),
    node.devices.length > 0 && devices(data),
    holds.length > 0 &&
      card(
        "Held for",
        null,
        table(
          [
            ["Application", (hold) => appLink(hold.application_id), "tight"],
            ["Because", (hold) => PURPOSES.get(hold.purpose)],
            ["Needs here", (hold) => amounts(hold.resources)],
            [
              "Starts",
              (hold) => (hold.start_ns ? until(hold.start_ns, now_ns) : quiet("–")),
              "number",
            ],
          ],
          holds,
          (hold) => holds.indexOf(hold),
        ),
      ),
    card(
      "Work",
      null,
      memberTable(
        data.rows,
        ["Application", (row) => appLink(row.application_id), "tight"],
        now_ns,
        "Nothing runs here.",
      ),
      pager(data),
    ),
    card(
      "Attributes",
      null,
      Object.keys(node.attributes).length
        ? facts(
            Object.entries(node.attributes).map(([name, value]) => [name, value || quiet("empty")]),
          )
        : empty("It has none."),
    ),
  ];
}
