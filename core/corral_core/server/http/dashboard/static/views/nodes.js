// The map of all nodes, with its filters.

import { changed } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { colourLegend, map, mapLegend, STATUSES } from "../map.js";
import { card, chip, choices, empty, heading, pager, search, select } from "../parts.js";
import { label } from "../words.js";

export const title = () => "Nodes";
export const load = ({ params: { by, rack, search, show, offset } }) =>
  get("nodes", { by, rack, search, show, offset });

export function render(data, { params, cluster }) {
  const { counts, levels, by } = data;
  const statuses = [...STATUSES].map(([status, text]) => [status, text, counts[status]]);
  const options = [...new Set([by, ...levels])].map((level) => [
    level,
    level ? `By ${level}` : "Not grouped",
  ]);
  return [
    heading("Nodes"),
    h(
      "div.filters",
      { key: "filters" },
      search(params, "Search by node or rack"),
      choices("show", params.show, [["", "All", counts.all], ...statuses]),
      levels.length > 0 &&
        select("Group by", by, options, (level) => changed({ by: level, rack: "" })),
      chip("rack", params.rack),
    ),
    card(
      `${label(cluster.resource)} in use`,
      mapLegend(data.detailed),
      data.total
        ? map(data, cluster.resource)
        : empty(cluster.nodes ? "No node matches." : "There are no nodes yet."),
      data.detailed ? colourLegend(data) : h("p.note", "Choose a rack to see its devices."),
      pager(data),
    ),
  ];
}
