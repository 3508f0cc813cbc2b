// The map of nodes. Each rack is one stop for Tab, and the arrow keys move between nodes.

import { to } from "./address.js";
import { legend } from "./charts.js";
import { h } from "./dom.js";
import { colour, link, quiet } from "./parts.js";
import { amount, fraction, label, percent } from "./words.js";

export const STATUSES = new Map(
  Object.entries({
    down: "Down",
    fault: "Device fault",
    draining: "Draining",
    maintenance: "Maintenance",
    held: "Held",
  }),
);
export const DEVICE_STATES = new Map(
  Object.entries({
    free: "free",
    busy: "in use",
    shared: "shared",
    leaving: "being freed",
    held: "held for a waiting job",
    unhealthy: "faulty",
    taken: "taken by something else",
  }),
);

function contents({ devices, parts }, capacity, resource) {
  if (devices) {
    return h(
      "span.cells",
      devices.map((device) =>
        h("i.cell", {
          class: `${device.state} ${colour(device.colour)}`,
          title: [device.id, DEVICE_STATES.get(device.state), device.application_id]
            .filter(Boolean)
            .join(" · "),
        }),
      ),
    );
  }
  return h(
    "span.parts",
    parts.map((part) =>
      h("i", {
        class: colour(part.colour),
        "--to": percent(part.amount, capacity),
        title: `${part.queue || "another scheduler"} · ${amount(resource, part.amount)} ${label(resource)}`,
      }),
    ),
  );
}

function node(each, index, detailed, resource) {
  const use = `${fraction(resource, each.used, each.capacity)} ${label(resource)}`;
  const title = [each.id, use, STATUSES.get(each.status)].filter(Boolean).join(" · ");
  const props = {
    key: each.id,
    href: to("node", { id: each.id }),
    title,
    tabindex: index ? -1 : 0,
  };
  if (!detailed) {
    const level = each.capacity
      ? Math.min(4, Math.ceil((4 * each.used) / each.capacity - 0.001))
      : 0;
    return h("a", { ...props, class: `node level-${Math.max(0, level)} ${each.status}` });
  }
  return h(
    "a.node",
    { ...props, class: each.status, "aria-label": title },
    h("span.name", each.id),
    contents(each, each.capacity, resource),
  );
}

function move(event) {
  const from = event.target.closest(".node");
  const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
  if (!from || !step || event.altKey) return;
  event.preventDefault();
  const all = [...event.currentTarget.querySelectorAll(".node")];
  const perRow = [...from.parentNode.children].filter(
    (n) => n.offsetTop === from.parentNode.firstChild.offsetTop,
  ).length;
  all[all.indexOf(from) + step * (/Up|Down/.test(event.key) ? perRow : 1)]?.focus();
}

export function map({ racks, detailed, by }, resource) {
  const sum = (nodes, name) => nodes.reduce((total, each) => total + each[name], 0);
  return h(
    "div.map",
    { key: `${detailed}`, class: detailed ? "detailed" : "dense", onkeydown: move },
    racks.map(({ name, nodes }) =>
      h(
        "div.rack",
        { key: name, class: nodes.length > (detailed ? 24 : 120) ? "wide" : "" },
        h(
          "h3",
          name
            ? link("nodes", { by, rack: name }, name)
            : h("span", racks.length > 1 ? "Other nodes" : "Nodes"),
          quiet(fraction(resource, sum(nodes, "used"), sum(nodes, "capacity"))),
        ),
        h(
          "div.nodes",
          nodes.map((each, index) => node(each, index, detailed, resource)),
        ),
      ),
    ),
  );
}

export const mapLegend = (detailed) =>
  legend(
    detailed
      ? [
          ["cell busy many", "In use, by queue"],
          ["cell", "Free"],
          ["key-held", "Held"],
          ["cell unhealthy", "Fault"],
          ["node down", "Down"],
        ]
      : [
          ["node level-0", "Empty"],
          ["node level-2", "Half full"],
          ["node level-4", "Full"],
          ...[...STATUSES].map(([status, text]) => [`node level-0 dot ${status}`, text]),
        ],
  );

/** Of the queues that have work on the nodes shown. */
export function colourLegend({ racks }) {
  const pieces = racks
    .flatMap((rack) => rack.nodes)
    .flatMap((each) => each.devices ?? each.parts ?? []);
  const colours = new Map(
    pieces.filter((piece) => piece.queue).map((piece) => [piece.queue, piece.colour]),
  );
  return legend(
    [...colours]
      .sort()
      .slice(0, 24)
      .map(([queue, index]) => [`swatch ${colour(index)}`, queue]),
  );
}
