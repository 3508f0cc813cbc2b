// The answer to a preview.

import { h } from "../dom.js";
import { facts, link, pill, quiet, table, tile } from "../parts.js";
import { amounts, capital, count, noun, number, some, span } from "../words.js";

const MOST_ROWS = 100;
const LISTS = [
  ["evictions", "Would be evicted"],
  ["starts", "Would start"],
  ["starts_prevented", "Would no longer start"],
  ["evictions_prevented", "Would no longer be evicted"],
];

const keyOf = (each) => JSON.stringify([each.partition, each.application_id ?? each.path]);
const application = ({ application_id: id, partition, rm_id }) =>
  link("application", { id, partition, rm_id }, id);
const hours = (seconds) =>
  Object.fromEntries(Object.entries(seconds).map(([name, value]) => [name, value / 3600]));

function section(title, columns, rows, omitted, key = keyOf) {
  const more = omitted + Math.max(0, rows.length - MOST_ROWS);
  return (
    rows.length > 0 &&
    h(
      "section",
      { key: title, "aria-label": title },
      h("h3", title),
      table(columns, rows.slice(0, MOST_ROWS), key),
      more > 0 && h("p.note", `And ${number(more)} more.`),
    )
  );
}

const arrow = (before, after) => [quiet(before || "unset"), " → ", after || "unset"];

function queues({ queues, omitted_queues }) {
  const use = (queue) => {
    const [before, after] = [amounts(queue.allocated_without), amounts(queue.allocated_with)];
    return before === after ? quiet("the same") : [h("div.quiet", before), h("div", `→ ${after}`)];
  };
  return section(
    "Queues",
    [
      ["Queue", (queue) => queue.path, "tight"],
      ["Change", (queue) => pill(queue.change)],
      queues.some((queue) => queue.settings.length) && [
        "Settings",
        (queue) =>
          queue.settings.map((each) => h("div", `${each.name}: `, arrow(each.before, each.after))),
      ],
      ["Use", use],
    ],
    queues,
    omitted_queues,
  );
}

const work = (title, { applications, omitted_applications }) =>
  section(
    title,
    [
      ["Application", application, "tight"],
      ["Members", (each) => number(each.allocations), "number"],
      ["Resources", (each) => amounts(each.resources)],
      [
        "When",
        (each) => (each.after_ns >= 1e9 ? `in ${span(each.after_ns)}` : "at once"),
        "number",
      ],
      applications.some((each) => each.message) && ["Why", (each) => capital(each.message), "why"],
    ],
    applications,
    omitted_applications,
  );

function drained(drain) {
  const fate = (each) => [
    each.reason ? capital(each.reason) : "Fits elsewhere",
    each.class_unknown && quiet(" (its node filters are no longer known)"),
  ];
  return [
    facts([
      [
        "Taken away",
        `${count(drain.nodes, "node")} with ${amounts(drain.capacity)}: ${some(drain.node_ids)}`,
      ],
      [
        "Work that ends",
        `${count(drain.allocations, "allocation")}, of which ${number(drain.restarted)} start again elsewhere`,
      ],
      ["Bound to the nodes", drain.node_bound > 0 && count(drain.node_bound, "allocation")],
      ["Hours of work lost", drain.allocations > 0 && amounts(hours(drain.lost_work))],
    ]),
    section(
      "On those nodes",
      [
        [
          "Application",
          (each) => [application(each.work), each.gang_broken && [" ", pill("gang broken", "bad")]],
          "tight",
        ],
        [
          "Restarted",
          (each) => `${number(each.restarted)} of ${number(each.work.allocations)}`,
          "number",
        ],
        ["Then", fate, "fill why"],
      ],
      drain.applications,
      drain.omitted_applications,
      (each) => keyOf(each.work),
    ),
  ];
}

export function outcome(answer) {
  const total = (name) => answer[name]?.allocations ?? 0;
  const [starts, evictions] = [total("starts_anyway"), total("evictions_anyway")];
  return [
    h(
      "div.tiles",
      tile(
        "Queues changed",
        number(answer.queues.length + answer.omitted_queues),
        "in settings or use",
      ),
      tile("Would start", number(total("starts")), noun(total("starts"), "allocation")),
      tile("Would be evicted", number(total("evictions")), noun(total("evictions"), "allocation")),
    ),
    answer.warnings.map((warning) => h("p.banner.warn", warning)),
    answer.drain && drained(answer.drain),
    queues(answer),
    LISTS.map(([name, title]) => answer[name] && work(title, answer[name])),
    h(
      "p.note",
      `Played ${span(answer.horizon_ns)} ahead, with no work arriving or ending.`,
      starts + evictions > 0 &&
        ` Left out, as they happen anyway: ${count(starts, "start")} and ${count(evictions, "eviction")}.`,
    ),
  ];
}
