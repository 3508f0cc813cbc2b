// One application: why it waits and what would help, its members, and its history.

import { replace, to } from "../address.js";
import { get, once, why } from "../api.js";
import { h } from "../dom.js";
import {
  card,
  empty,
  facts,
  heading,
  link,
  nodeLink,
  nodeLinks,
  pager,
  pill,
  problem,
  queueLink,
  quiet,
  table,
  tile,
} from "../parts.js";
import { ago, amounts, capital, count, date, number, some, span, until } from "../words.js";
import { placeOf, stateOf } from "./applications.js";

export const tab = "applications";
export const title = ({ id }) => id ?? "Application";

const about = ({ cluster, params }) => ({
  rm_id: cluster.rm_id,
  partition: cluster.partition,
  name: params.id,
});

const checkRemedies = (page) =>
  once(page, "remedies", async () => (await why({ ...about(page), remedies: 1 })).explanations[0]);

export async function load(page) {
  const [explanation] = (await why(about(page))).explanations;
  const id = explanation.application.application_id;
  if (!id) return { explanation }; // The resource manager has not passed it on.
  if (id !== page.params.id) {
    replace(to("application", { id })); // It was the name of a member.
    return undefined;
  }
  if (!explanation.waiting.length) delete page.memory.remedies;
  else if (!page.memory.remedies) checkRemedies(page);
  return { explanation, members: await get("members", { id, offset: page.params.offset }) };
}

/** `other` is the column that says where or whose each is. */
export const memberTable = (rows, other, now, whenEmpty) =>
  table(
    [
      ["Member", (row) => row.name, "tight"],
      ["State", (row) => pill(row.state)],
      other,
      rows.some((row) => row.rank !== null) && ["Rank", (row) => row.rank, "number"],
      rows.some((row) => row.devices.length) && ["Devices", (row) => some(row.devices)],
      ["Resources", (row) => amounts(row.resources)],
      ["Running for", (row) => span(now - row.placed_ns), "number"],
      [
        "Limit",
        (row) => (!row.end_ns ? quiet("–") : row.end_ns < now ? "overrun" : until(row.end_ns, now)),
        "number",
      ],
    ],
    rows,
    (row) => JSON.stringify([row.application_id, row.name, row.state]),
    whenEmpty,
  );

function reasons({ waiting, omitted }) {
  return card(
    "Why it waits",
    null,
    h(
      "ul.reasons",
      waiting.map((group) =>
        h(
          "li",
          h("p.reason", capital(group.reason.message)),
          h(
            "p.quiet",
            `${count(group.count, "member")}`,
            Object.keys(group.resources).length > 0 && ` of ${amounts(group.resources)}`,
            group.priority !== 0 && `, priority ${group.priority}`,
            ` · ${some(group.ask_names.length ? group.ask_names : group.ask_keys)}`,
          ),
          group.reserved_nodes.length > 0 &&
            h("p.quiet", "Room is held on ", nodeLinks(group.reserved_nodes)),
        ),
      ),
    ),
    omitted > 0 && h("p.note", `${number(omitted)} more wait.`),
  );
}

function remedies(page) {
  const { busy, answer, problem: trouble, at_ns } = page.memory.remedies ?? { busy: true };
  const again = h(
    "button",
    { key: "again", onclick: () => busy || checkRemedies(page), "aria-disabled": `${busy}` },
    "Check again",
  );
  return card(
    "What would start it",
    [!busy && quiet(`checked ${ago(at_ns, page.cluster.now_ns)}`), again],
    h(
      "div",
      { "aria-live": "polite" },
      busy && empty("Trying changes on a copy of the cluster…"),
      trouble && problem(capital(trouble)),
      answer &&
        h(
          "ul.remedies",
          answer.remedies.map((remedy) => h("li", capital(remedy.message))),
        ),
      answer?.remedies_note && h("p.note", capital(answer.remedies_note)),
    ),
  );
}

function history(app, now) {
  const entries = app.state_log;
  return card(
    "State history",
    null,
    h(
      "ol.timeline",
      entries.map(({ state, time_ns }, i) => {
        const end = entries[i + 1]?.time_ns ?? (app.finished_ns ? 0 : now);
        return h(
          "li",
          h("b", state),
          quiet(date(time_ns)),
          end > 0 && quiet(`for ${span(end - time_ns)}`),
        );
      }),
    ),
  );
}

export function render({ explanation, members }, page) {
  if (!members) return [heading(page.params.id, pill("Waiting")), reasons(explanation)];
  const [app, now] = [explanation.application, page.cluster.now_ns];
  const trouble = app.rejection || (!app.waiting && app.reason?.message);
  return [
    heading(
      app.application_id,
      pill(stateOf(app)),
      app.waiting > 0 &&
        h(
          "div.aside",
          link("quote", { application: app.application_id }, "What would it cost to start now?"),
        ),
    ),
    trouble && problem(capital(trouble)),
    !app.finished_ns &&
      h(
        "div.tiles",
        { key: "tiles" },
        tile(
          "Members running",
          `${number(app.allocations)} of ${number(app.allocations + app.waiting)}`,
          app.min_members
            ? `a gang of at least ${number(app.min_members)}`
            : "each starts by itself",
        ),
        tile("Submitted", ago(app.submitted_ns, now), `by ${app.user || "nobody"}`),
        members.place &&
          tile("Place in line", placeOf(members.place), ["in ", queueLink(app.queue)]),
        app.waiting > 0 &&
          tile(
            "Estimated start",
            app.estimated_start_ns ? until(app.estimated_start_ns, now) : "Unknown",
            app.estimated_start_ns
              ? "if all work runs to its limit"
              : "run-time limits do not tell",
          ),
      ),
    explanation.waiting.length > 0 &&
      h("div.columns", { key: "why" }, reasons(explanation), remedies(page)),
    members.total > 0 &&
      card(
        "Members",
        null,
        memberTable(members.rows, ["Node", (row) => nodeLink(row.node_id), "tight"], now),
        pager(members),
      ),
    h(
      "div.columns",
      { key: "rest" },
      history(app, now),
      card(
        "Details",
        null,
        facts([
          ["Queue", app.queue && queueLink(app.queue)],
          ["Submitted", date(app.submitted_ns)],
          ["User", app.user],
          ["Groups", some(app.groups, 20)],
          ["In use", app.allocations > 0 && amounts(app.allocated)],
          ["Waiting for", app.waiting > 0 && amounts(app.pending)],
          ["Peak use", amounts(app.peak_allocated)],
          [
            "Evictions",
            link("evictions", { search: app.application_id }, "Look for its evictions"),
          ],
        ]),
      ),
    ),
  ];
}
