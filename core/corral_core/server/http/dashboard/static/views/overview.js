// The cluster at a glance: the first rows of each of the other views.

import { get } from "../api.js";
import { meter } from "../charts.js";
import { h } from "../dom.js";
import { map, mapLegend } from "../map.js";
import { card, empty, link, tile } from "../parts.js";
import { capital, count, fraction, inOrder, label, noun, number, of } from "../words.js";
import { waitingTable } from "./applications.js";
import { evictionTable } from "./evictions.js";
import { queueLegend, queueTable } from "./queues.js";

const FEW_NODES = 48;
const MANY_NODES = 800;

export const title = () => "Overview";

export async function load() {
  const [queues, apps, nodes, evictions] = await Promise.all([
    get("queues", { size: 12 }),
    get("applications", { show: "waiting", size: 5 }),
    get("nodes", { size: MANY_NODES, detailed: FEW_NODES }),
    get("evictions", { size: 5 }),
  ]);
  return { queues, apps, nodes, evictions };
}

function tiles({ queues, apps, nodes }, { capacity, resource }) {
  const { allocated } = queues.top.resources; // Of the same moment as the table below.
  const names = new Set(
    [resource, ...inOrder(Object.keys(capacity))].filter((name) => of(capacity, name)),
  );
  const use = [...names].slice(0, 3).map((name) => {
    const [used, max] = [of(allocated, name) ?? 0, capacity[name]];
    const text = fraction(name, used, max);
    return tile(
      `${capital(label(name))} in use`,
      `${Math.floor((100 * used) / max)}%`,
      text,
      meter({ allocated: used, max }, max, text),
    );
  });
  const { all, down, fault } = nodes.counts;
  const trouble = [
    down > 0 && link("nodes", { show: "down" }, `${number(down)} down`),
    fault > 0 && link("nodes", { show: "fault" }, `${number(fault)} with a fault`),
  ].filter(Boolean);
  const jobs = (title, show) =>
    tile(
      title,
      number(apps.counts[show]),
      link("applications", { show }, noun(apps.counts[show], "application")),
    );
  return h(
    "div.tiles",
    use,
    jobs("Running", "running"),
    jobs("Waiting", "waiting"),
    tile(
      "Nodes",
      number(all),
      trouble.length ? h("span.trouble", trouble) : all > 0 && "no faults",
    ),
  );
}

export function render(data, { cluster }) {
  const { queues, apps, nodes, evictions } = data;
  const all = (view, params, shown, total) =>
    link(view, params, total > shown ? `All ${number(total)}` : "More");
  const shownNodes = Math.min(nodes.total, nodes.size);
  return [
    h("h1.unseen", { tabindex: -1 }, "Overview"),
    tiles(data, cluster),
    h(
      "div.columns",
      card(
        "Queues",
        [queueLegend(), all("queues", {}, queues.rows.length, queues.total)],
        queueTable(queues, cluster.resource, true),
      ),
      card(
        "Nodes",
        [mapLegend(nodes.detailed), all("nodes", {}, shownNodes, nodes.total)],
        nodes.total ? map(nodes, cluster.resource) : empty("There are no nodes yet."),
        nodes.total > shownNodes && h("p.note", `The first ${count(shownNodes, "node")}.`),
      ),
      card(
        "Waiting longest",
        all("applications", { show: "waiting" }, apps.rows.length, apps.total),
        waitingTable(apps.rows, cluster),
      ),
      card(
        "Recent evictions",
        all("evictions", {}, evictions.rows.length, evictions.total),
        evictionTable(evictions.rows, cluster, true),
      ),
    ),
  ];
}
