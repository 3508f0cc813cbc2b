// The list of applications.

import { get } from "../api.js";
import { h } from "../dom.js";
import {
  appLink,
  chip,
  choices,
  empty,
  heading,
  link,
  nodeLinks,
  pager,
  pill,
  queueLink,
  quiet,
  search,
  swatch,
  table,
} from "../parts.js";
import { amount, capital, label, number, of, span, until } from "../words.js";

export const title = () => "Applications";
export const load = ({ params: { search, show, queue, offset } }) =>
  get("applications", { search, show, queue, offset });

/** The protocol calls one that has yet to start Accepted. */
export const stateOf = (app) => (app.state === "Accepted" && app.waiting ? "Waiting" : app.state);
export const placeOf = (place) => place && `${number(place[0])} of ${number(place[1])}`;

const inQueue = (app) => app.queue && h("span.branch", swatch(app.colour), queueLink(app.queue));
const start = (app, now) =>
  app.estimated_start_ns ? until(app.estimated_start_ns, now) : quiet("–");
const age = (app, now) => span((app.finished_ns || now) - app.submitted_ns);

function reason(app) {
  const text = app.reason?.message ?? app.rejection;
  return text && h("span.clamp", { title: text }, capital(text));
}

function size(app, resource) {
  const [used, pending, peak] = ["allocated", "pending", "peak_allocated"].map(
    (name) => of(app[name], resource) ?? 0,
  );
  if (app.finished_ns) return quiet(peak ? amount(resource, peak) : "–");
  return [amount(resource, used), pending > 0 && quiet(` + ${amount(resource, pending)}`)];
}

export const waitingTable = (rows, { now_ns }) =>
  table(
    [
      [
        "Application",
        (app) => h("span.branch", swatch(app.colour), appLink(app.application_id)),
        "tight",
      ],
      ["Why", reason, "fill why"],
      ["Age", (app) => age(app, now_ns), "number"],
      ["Starts", (app) => start(app, now_ns), "number"],
    ],
    rows,
    (app) => app.application_id,
    "Nothing is waiting.",
  );

export function render(data, { params, cluster: { now_ns, resource } }) {
  const { counts, rows } = data;
  const live = params.show !== "finished";
  const waiting = live && params.show !== "running";
  const nothing = params.search
    ? empty(
        "No application matches. ",
        link("application", { id: params.search.trim() }, "Look for a pod or ask of that name"),
      )
    : empty(
        `There are no ${params.show ?? "active"} applications${params.queue ? " in this queue" : ""}.`,
      );
  return [
    heading("Applications"),
    h(
      "div.filters",
      { key: "filters" },
      search(params, "Search by name, user, queue or state"),
      choices("show", params.show, [
        ["", "Active", counts.active],
        ["waiting", "Waiting", counts.waiting],
        ["running", "Running", counts.running],
        ["finished", "Finished", counts.finished],
      ]),
      chip("queue", params.queue),
    ),
    h(
      "section.card",
      { key: "list" },
      table(
        [
          [
            "Application",
            (app) => [appLink(app.application_id), app.min_members > 0 && h("span.tag", "gang")],
            "tight",
          ],
          ["State", (app) => pill(stateOf(app))],
          ["Queue", inQueue, "tight"],
          ["User", (app) => app.user, "tight"],
          live && [
            "Members",
            (app) =>
              app.allocations + app.waiting > 0 &&
              `${number(app.allocations)} of ${number(app.allocations + app.waiting)}`,
            "number",
          ],
          [
            live ? label(resource) : `Peak ${label(resource)}`,
            (app) => size(app, resource),
            "number",
          ],
          [live ? "Age" : "Took", (app) => age(app, now_ns), "number"],
          waiting && ["In line", (app) => placeOf(app.place), "number"],
          waiting && ["Starts", (app) => app.waiting > 0 && start(app, now_ns), "number"],
          [
            live ? "Why it waits, or where it runs" : "Note",
            (app) => reason(app) || nodeLinks(app.node_ids, 4),
            "fill why",
          ],
        ],
        rows,
        (app) => app.application_id,
      ) || nothing,
      pager(data),
    ),
  ];
}
