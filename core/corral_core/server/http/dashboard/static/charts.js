// Bars and plots over time.

import { h } from "./dom.js";
import { amount, clock, label, percent } from "./words.js";

/** Use, with what waits after it, a tick at the guarantee, and a track that ends at the maximum. */
export function meter({ allocated, pending = 0, guaranteed, max }, whole, text) {
  const room = Math.max(0, (max ?? whole) - allocated);
  return h(
    "div.meter",
    { role: "img", "aria-label": text, title: text },
    h("i.track", { class: max === null ? "open" : "", "--to": percent(max ?? whole, whole) }),
    h("i.pending", { "--to": percent(allocated + Math.min(pending, room), whole) }),
    h("i.used", { "--to": percent(allocated, whole) }),
    guaranteed > 0 && h("i.guarantee", { "--to": percent(guaranteed, whole) }),
  );
}

/** In a box of 100 by 100. A value holds until the next. */
function steps(times, values, top) {
  const width = times.at(-1) - times[0] || 1;
  const x = (index) => ((100 * (times[index] - times[0])) / width).toFixed(2);
  const y = (value) => (100 - (100 * value) / top).toFixed(2);
  return (
    values.map((value, i) => (i ? `H${x(i)}V${y(value)}` : `M0 ${y(value)}`)).join("") + "H100"
  );
}

const box = (props, ...children) =>
  h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", ...props }, children);

function area(times, values, top) {
  const d = steps(times, values, top);
  return [h("path.area", { d: `${d}V100H0Z` }), h("path.line", { d })];
}

export const sparkline = (times, values, most) =>
  values.length > 1 &&
  box(
    { class: "sparkline", "aria-hidden": "true" },
    area(times, values, Math.max(most ?? 0, ...values, 1)),
  );

export function plot({ times_ns: times, allocated, pending }, limits, resource) {
  const demand = allocated.map((value, i) => value + pending[i]);
  const reach = Math.max(...allocated, ...limits.map(([, value]) => value), 1);
  const top = 1.08 * Math.max(reach, Math.min(Math.max(...demand), 3 * reach));
  const text =
    `${label(resource)} in use, from ${amount(resource, Math.min(...allocated))} ` +
    `to ${amount(resource, Math.max(...allocated))}`;
  const moment = (i) =>
    `${clock(times[i])}: ${amount(resource, allocated[i])} in use, ` +
    `${amount(resource, pending[i])} waiting`;
  const width = times.at(-1) - times[0] || 1;
  const point = (event) => {
    const { left, width: pixels } = event.currentTarget.getBoundingClientRect();
    const at = times[0] + (width * (event.clientX - left)) / pixels;
    event.currentTarget.title = moment(
      Math.max(
        0,
        times.findLastIndex((time) => time <= at),
      ),
    );
  };
  return h(
    "figure.plot",
    h(
      "div.canvas",
      { onpointermove: point },
      box(
        { role: "img", "aria-label": text },
        h("path.demand", { d: `${steps(times, demand, top)}V100H0Z` }),
        area(times, allocated, top),
      ),
      limits.map(([name, value]) =>
        h(
          "div.limit",
          { key: name, class: name, "--to": percent(value, top) },
          h("span", `${name} ${amount(resource, value)}`),
        ),
      ),
    ),
    h(
      "figcaption",
      [0, 0.25, 0.5, 0.75, 1].map((part) => h("span", clock(times[0] + part * width))),
    ),
  );
}

/** An entry is [class, text]. */
export const legend = (entries) =>
  h(
    "ul.legend",
    entries.map(([kind, text]) => h("li", { key: text }, h("i", { class: kind }), text)),
  );
