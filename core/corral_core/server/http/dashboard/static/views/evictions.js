// Work that was stopped before its end, and why.

import { get } from "../api.js";
import { h } from "../dom.js";
import {
  appLink,
  heading,
  nodeLinks,
  pager,
  pill,
  queueLink,
  search,
  swatch,
  table,
} from "../parts.js";
import { ago, amounts, capital, date, number } from "../words.js";

export const title = () => "Evictions";
export const load = ({ params: { search, offset } }) => get("evictions", { search, offset });

export const evictionTable = (rows, { now_ns }, brief, whenEmpty = "Nothing has been evicted.") =>
  table(
    [
      [
        "Application",
        (row) => h("span.branch", swatch(row.colour), appLink(row.application_id)),
        "tight",
      ],
      !brief && ["Queue", (row) => row.queue && queueLink(row.queue), "tight"],
      !brief && ["Members", (row) => number(row.count), "number"],
      !brief && ["Resources", (row) => amounts(row.resources), "tight"],
      !brief && ["Nodes", (row) => nodeLinks(row.node_ids, 3), "tight"],
      [
        "Cause",
        (row) =>
          pill(row.cause.replaceAll("_", " "), row.cause === "node_removed" ? "bad" : "warn"),
        "tight",
      ],
      [
        "Why",
        (row) => h("span", { class: brief && "clamp", title: row.message }, capital(row.message)),
        "fill why",
      ],
      [
        "When",
        (row) => h("span", { title: date(row.time_ns) }, ago(row.time_ns, now_ns)),
        "number",
      ],
    ],
    rows,
    (row) => JSON.stringify([row.time_ns, row.application_id, row.message]),
    whenEmpty,
  );

export const render = (data, { params, cluster }) => [
  heading("Recent evictions"),
  h(
    "div.filters",
    { key: "filters" },
    search(params, "Search by application, queue, node or cause"),
  ),
  h(
    "section.card",
    { key: "list" },
    evictionTable(data.rows, cluster, false, params.search && "No recent eviction matches."),
    pager(data),
  ),
];
