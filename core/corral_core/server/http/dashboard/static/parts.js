// The pieces that several views are built from.

import { changed, go, replace, to } from "./address.js";
import { h } from "./dom.js";
import { capital, number } from "./words.js";

const TONES = new Map(
  Object.entries({
    good: "Running Starting added",
    warn: "Waiting Leaving Resuming draining changed",
    bad: "Failing Failed Rejected removed",
  }).flatMap(([tone, words]) => words.split(" ").map((word) => [word, tone])),
);

export const pill = (word, tone = TONES.get(word)) =>
  h("span.pill", { class: tone }, capital(word));
export const colour = (index) => `colour-${index ?? "none"}`;
export const swatch = (index) => h("i.swatch", { class: colour(index) });
export const quiet = (...children) => h("span.quiet", children);
export const empty = (...children) => h("p.empty", children);
export const problem = (text) => h("p.problem", { role: "alert" }, text);

export const link = (view, params, ...children) => h("a", { href: to(view, params) }, children);
export const appLink = (id) => (id ? link("application", { id }, id) : quiet("another scheduler"));
export const nodeLink = (id) => link("node", { id }, id);
export const nodeLinks = (ids, most = ids.length) => [
  ids.slice(0, most).map((id, i) => [i > 0 && ", ", nodeLink(id)]),
  ids.length > most && quiet(", …"),
];
export const queueLink = (path) => link("queues", { queue: path }, path.replace(/^root\./, ""));

export const heading = (title, ...beside) =>
  h("div.heading", { key: "heading" }, h("h1", { tabindex: -1 }, title), beside);

export const card = (title, aside, ...children) =>
  h(
    "section.card",
    { key: title, "aria-label": title },
    h("header", h("h2", title), h("div.aside", aside)),
    children,
  );

export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs
      .filter(([, value]) => value)
      .map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );

export const tile = (title, value, note, ...more) =>
  h("div.tile", { key: title }, h("span.quiet", title), h("b", value), h("span.quiet", note), more);

/** A column is [title, row => cell, class]. Those that are false are left out. */
export function table(columns, rows, keyOf, whenEmpty) {
  if (!rows.length) return whenEmpty && empty(whenEmpty);
  const shown = columns.filter(Boolean);
  return h(
    "div.scroll",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          shown.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title)),
        ),
      ),
      h(
        "tbody",
        rows.map((row) =>
          h(
            "tr",
            { key: keyOf(row) },
            shown.map(([, cell, kind]) => h("td", { class: kind }, cell(row))),
          ),
        ),
      ),
    ),
  );
}

export function pager({ offset, size, total }) {
  const step = (text, at, possible) =>
    h("a.button", possible ? { href: changed({ offset: at }) } : { "aria-disabled": "true" }, text);
  return (
    total > size &&
    h(
      "nav.pager",
      { "aria-label": "Pages" },
      quiet(`${number(offset + 1)}–${number(Math.min(offset + size, total))} of ${number(total)}`),
      step("Previous", Math.max(0, offset - size), offset > 0),
      step("Next", offset + size, offset + size < total),
    )
  );
}

/** Links that set one parameter. An option is [value, title, count]. */
export const choices = (name, current, options) =>
  h(
    "nav.choices",
    { "aria-label": "Filter" },
    options.map(([value, title, n]) =>
      h(
        "a",
        {
          key: title,
          href: changed({ [name]: value }),
          "aria-current": value === (current ?? "") && "true",
        },
        title,
        n !== undefined && [" ", quiet(number(n))],
      ),
    ),
  );

export const chip = (name, value) =>
  value &&
  h(
    "a.button.chip",
    { key: name, href: changed({ [name]: "" }), title: "Remove this filter" },
    quiet(`${name} `),
    value,
    " ×",
  );

export const search = (params, placeholder) =>
  h("input.search", {
    key: "search",
    type: "search",
    name: "search",
    placeholder,
    "aria-label": placeholder,
    maxlength: 500,
    value: params.search ?? "",
    oninput: (event) => replace(changed({ search: event.target.value })),
  });

/** An option is [value, title]. */
export const select = (title, value, options, addressOf) =>
  h(
    "select",
    {
      key: title,
      title,
      "aria-label": title,
      value,
      onchange: (e) => go(addressOf(e.target.value)),
    },
    options.map(([each, text]) => h("option", { key: each, value: each }, text)),
  );

export const field = (title, props, hint) =>
  h(
    "label.field",
    { key: title },
    h("span", title),
    h("input", { autocomplete: "off", spellcheck: "false", ...props }),
    hint && h("small", hint),
  );
