// The price of starting a gang now. The form's fields are in the address, so a quote can be linked to.

import { go, to } from "../address.js";
import { get, once } from "../api.js";
import { h } from "../dom.js";
import {
  appLink,
  card,
  chip,
  empty,
  facts,
  field,
  heading,
  nodeLink,
  problem,
  quiet,
  table,
  tile,
} from "../parts.js";
import { ago, capital, count, noun, number, until } from "../words.js";

const FIELDS = [
  "application",
  "members",
  "resources",
  "queue",
  "uniform",
  "selector",
  "tolerate",
  "protect",
];
const MOST_ROWS = 50;

export const title = () => "Quote";

const asked = (params) => Object.fromEntries(FIELDS.map((name) => [name, params[name]]));

function ask(page) {
  const question = asked(page.params);
  page.memory.asked = JSON.stringify(question);
  if (question.resources || question.application) once(page, "quote", () => get("quote", question));
  else delete page.memory.quote;
}

export async function load(page) {
  if (page.memory.asked !== JSON.stringify(asked(page.params))) ask(page);
  return {};
}

function form(page) {
  const {
    params,
    cluster: { resource },
  } = page;
  const input = (title, name, more, hint) =>
    field(title, { name, value: params[name] ?? "", ...more }, hint);
  const usual = ["vcore", "memory"].includes(resource) ? "vcore=4, memory=8Gi" : `${resource}=8`;
  const onsubmit = (event) => {
    event.preventDefault();
    const address = to("quote", {
      application: params.application,
      ...Object.fromEntries(new FormData(event.target)),
    });
    if (address === location.hash) ask(page);
    else go(address);
  };
  return h(
    "form.form",
    { onsubmit },
    params.application
      ? h("div", chip("application", params.application))
      : [
          input("Members", "members", {
            type: "number",
            min: 1,
            max: 10000,
            required: true,
            value: params.members ?? "2",
          }),
          input(
            "Each needs",
            "resources",
            { required: true, value: params.resources ?? usual },
            "Such as vcore=4, memory=8Gi",
          ),
          input("Queue", "queue", { placeholder: "Any" }, "Its limits are checked too"),
        ],
    input(
      "All on nodes with the same",
      "uniform",
      { placeholder: "No rule" },
      "A node attribute, such as rack",
    ),
    input("Only on nodes with", "selector", { placeholder: "Any node" }, "Such as zone=east"),
    !params.application && input("Tolerates", "tolerate", { placeholder: "No taints" }),
    input("Must not evict", "protect", { placeholder: "Applications or pods" }),
    h("button.primary", { key: "submit" }, "Get a quote"),
  );
}

function answer(quote, now) {
  const nodes = new Map();
  quote.nodes.forEach((id) => nodes.set(id, (nodes.get(id) ?? 0) + 1));
  const victims = quote.victims.slice(-MOST_ROWS).reverse();
  const more = quote.victims.length - victims.length;
  return [
    quote.schedulable
      ? h(
          "div.tiles",
          tile(
            "Price",
            number(quote.price),
            victims.length ? "the bid to beat" : "there is room now",
          ),
          tile("Evicts", number(quote.victims.length), noun(quote.victims.length, "allocation")),
          tile(
            "By waiting instead",
            quote.estimated_start_ns ? until(quote.estimated_start_ns, now) : "Unknown",
            "going by run-time limits",
          ),
        )
      : h("p.reason", `It cannot start now at any price: ${quote.reason}`),
    facts([
      [
        "Nodes",
        nodes.size > 0 && [
          [...nodes]
            .slice(0, MOST_ROWS)
            .map(([id, n], i) => [i > 0 && ", ", nodeLink(id), n > 1 && ` ×${n}`]),
          nodes.size > MOST_ROWS && ` and ${number(nodes.size - MOST_ROWS)} more`,
        ],
      ],
      [
        "Quota",
        capital(quote.quota_reason) ||
          (quote.admitted && quote.queue && `${quote.queue} admits it`),
      ],
      [
        "Bid",
        victims.length > 0 &&
          quote.admitted &&
          (quote.market ? "A higher one starts it" : "None will evict, as market mode is off"),
      ],
      [
        "By waiting",
        !quote.schedulable &&
          quote.estimated_start_ns > 0 &&
          `It could start ${until(quote.estimated_start_ns, now)}`,
      ],
      ["Search", !quote.proven && "Cut short, so there may be a better answer"],
    ]),
    table(
      [
        ["Victim", (each) => each.name || each.allocation_key, "tight"],
        ["Application", (each) => appLink(each.application_id), "tight"],
        ["Node", (each) => nodeLink(each.node_id), "tight"],
        ["Bid", (each) => number(each.bid), "number"],
      ],
      victims,
      (each) => JSON.stringify([each.application_id, each.allocation_key]),
    ),
    more > 0 && h("p.note", `${count(more, "other victim")} bid no higher.`),
  ];
}

export function render(_, page) {
  const [state, now] = [page.memory.quote, page.cluster.now_ns];
  return [
    heading("Quote", quiet("What it would take to start a gang now. Asking changes nothing.")),
    h(
      "div.columns.narrow-first",
      card("The gang", null, form(page)),
      card(
        "Answer",
        state?.at_ns && quiet(ago(state.at_ns, now)),
        h(
          "div",
          { "aria-live": "polite" },
          !state && empty("Describe a gang to see its price, its nodes and who would be evicted."),
          state?.busy && empty("Pricing…"),
          state?.problem && problem(capital(state.problem)),
          state?.answer && answer(state.answer, state.at_ns),
        ),
      ),
    ),
  ];
}
