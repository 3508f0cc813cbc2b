// The queue tree, and the history and settings of the queue at its top.

import { get } from "../api.js";
import { legend, meter, plot, sparkline } from "../charts.js";
import { h } from "../dom.js";
import {
  card,
  choices,
  colour,
  empty,
  facts,
  heading,
  link,
  pager,
  pill,
  quiet,
  swatch,
  table,
} from "../parts.js";
import { amount, count, inOrder, label, number, of } from "../words.js";

const SPANS = [
  ["", "5 minutes"],
  ["3600", "Hour"],
  ["86400", "Day"],
];

export const title = ({ queue }) => queue ?? "Queues";
export const load = ({ params: { queue, offset, seconds } }) =>
  get("queues", { queue, offset, seconds });

export const queueLegend = () =>
  legend([
    ["key-guarantee", "Guaranteed"],
    ["key-pending", "Waiting"],
    ["key-max", "Max"],
  ]);

export function queueTable({ rows }, resource, brief = false) {
  const spell = (value) => (value === null ? quiet("–") : amount(resource, value));
  const reach = (row) => Math.max(row.allocated, row.guaranteed ?? 0, row.max ?? 0);
  const whole = Math.max(...rows.map(reach), 1);
  const bar = (row) => {
    const limits = [
      ["guaranteed", row.guaranteed],
      ["max", row.max],
    ].filter(([, value]) => value !== null);
    const text = [["in use", row.allocated], ["waiting", row.pending], ...limits]
      .map(([name, value]) => `${amount(resource, value)} ${name}`)
      .join(", ");
    return h("div", { class: colour(row.colour) }, meter(row, whole, text));
  };
  const name = (row) =>
    h(
      "span.branch",
      { "--depth": row.depth, class: row.children ? "parent" : "" },
      !row.children && swatch(row.colour),
      link("queues", { queue: row.path }, row.name),
      row.draining && pill("draining"),
    );
  return h(
    "div.tree",
    table(
      [
        ["Queue", name, "tight"],
        [`${label(resource)} against guarantee and max`, bar, "fill"],
        ["In use", (row) => h("b", spell(row.allocated)), "number"],
        !brief && ["Guaranteed", (row) => spell(row.guaranteed), "number"],
        ["Max", (row) => spell(row.max), "number"],
        !brief && ["Waiting", (row) => spell(row.pending || null), "number"],
        !brief && [
          "Applications",
          (row) => link("applications", { queue: row.path }, number(row.applications)),
          "number",
        ],
        [
          "History",
          (row) =>
            h(
              "div",
              { class: colour(row.colour) },
              sparkline(row.history.times_ns, row.history.allocated, row.max),
            ),
        ],
      ],
      rows,
      (row) => row.path,
    ),
  );
}

function resources(top) {
  const names = inOrder([top.allocated, top.guaranteed, top.max, top.pending].flatMap(Object.keys));
  const column = (title, part) => [
    title,
    (name) => {
      const value = of(top[part], name);
      return value === undefined ? quiet("–") : amount(name, value);
    },
    "number",
  ];
  return table(
    [
      ["Resource", label],
      column("In use", "allocated"),
      column("Guaranteed", "guaranteed"),
      column("Max", "max"),
      column("Waiting", "pending"),
    ],
    names,
    (name) => name,
    "It has no limits and no work.",
  );
}

export function render(data, { params, cluster: { resource } }) {
  const { top } = data;
  const tint = top.children ? "" : colour(top.colour);
  const limits = [
    ["guaranteed", top.guaranteed],
    ["max", top.max],
  ];
  const crumbs = top.path
    .split(".")
    .map((name, i, all) => [
      i > 0 && quiet("."),
      i + 1 < all.length ? link("queues", { queue: all.slice(0, i + 1).join(".") }, name) : name,
    ]);
  return [
    heading(
      top.path === "root" ? "Queues" : crumbs,
      h(
        "div.aside",
        link("applications", { queue: top.path }, count(top.applications, "application")),
      ),
    ),
    card(
      `${label(resource)} over time`,
      [
        legend([
          [`key-used ${tint}`, "In use"],
          ["key-demand", "Waiting"],
        ]),
        choices("seconds", params.seconds, SPANS),
      ],
      top.history.times_ns.length > 1
        ? h(
            "div",
            { class: tint },
            plot(
              top.history,
              limits.filter(([, value]) => value),
              resource,
            ),
          )
        : empty("There is no history yet."),
    ),
    card("Tree", queueLegend(), queueTable(data, resource), pager(data)),
    h(
      "div.columns",
      card("All resources", null, resources(top.resources)),
      card(
        "Settings",
        null,
        facts([
          ["State", top.draining ? "Draining" : "Active"],
          ["Made by", top.managed ? "the config" : "a placement rule"],
          [
            "Running applications",
            number(top.running_applications) +
              (top.max_applications ? ` of ${number(top.max_applications)}` : ""),
          ],
          ...Object.entries(top.properties),
        ]),
      ),
    ),
  ];
}
