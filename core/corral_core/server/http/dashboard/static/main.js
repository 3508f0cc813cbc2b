// Loads the view that the address names, draws it, and does so again while the page is looked at.
//
// A view has `title(params)`, `async load(page)` and `render(data, page)`. `tab` names its tab if
// that is not its own name. `page.memory` lasts for as long as the reader stays with one subject.

import { here } from "./address.js";
import { get, Problem } from "./api.js";
import { draw, h } from "./dom.js";
import { banner, nothingThere, notice, topBar } from "./frame.js";
import { link, problem } from "./parts.js";
import { signInForm } from "./sign-in.js";
import * as application from "./views/application.js";
import * as applications from "./views/applications.js";
import * as evictions from "./views/evictions.js";
import * as node from "./views/node.js";
import * as nodes from "./views/nodes.js";
import * as overview from "./views/overview.js";
import * as preview from "./views/preview.js";
import * as queues from "./views/queues.js";
import * as quote from "./views/quote.js";
import { capital } from "./words.js";

const VIEWS = new Map(
  Object.entries({
    overview,
    queues,
    applications,
    application,
    nodes,
    node,
    evictions,
    quote,
    preview,
  }),
);
const LOST = {
  title: () => "Not found",
  load: () => Promise.reject(new Problem(404, "the dashboard has no such view")),
};
const REFRESH_MS = 1000;
const REST = 10; // Times as long as a refresh took, so that a large cluster's core is left to schedule.
const LONGEST_REST_MS = 15_000;

let page, cluster, timer;
let [paused, unreachable, loading, wanted] = [false, false, false, false];

function arrive() {
  const { view: name, params } = here();
  const subject = JSON.stringify([name, params.id, params.rm_id, params.partition]);
  if (page?.subject !== subject) {
    page = {
      name,
      subject,
      view: VIEWS.get(name) ?? LOST,
      memory: {},
      redraw,
      cluster,
      moved: Boolean(page),
    };
  } else if (page.params.offset !== params.offset) {
    scrollTo(0, 0);
  }
  [page.params, page.hash] = [params, location.hash];
  document.title = `${page.view.title(params)} · Corral`;
  refresh();
}

/** One at a time, however fast the reader types. */
async function refresh() {
  clearTimeout(timer);
  wanted = true;
  if (loading) return;
  loading = true;
  let took;
  try {
    while (wanted) {
      wanted = false;
      const start = performance.now();
      await load(page);
      took = performance.now() - start;
    }
  } finally {
    loading = false;
  }
  const again = () => document.hidden || refresh();
  if (!paused && page.problem?.status !== 401)
    timer = setTimeout(
      again,
      unreachable ? REFRESH_MS : Math.min(Math.max(REFRESH_MS, REST * took), LONGEST_REST_MS),
    );
  redraw();
}

async function load(visit) {
  try {
    visit.cluster = cluster = await get("cluster");
    if (cluster.partition) visit.data = await visit.view.load(visit);
    [visit.problem, unreachable] = [null, false];
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    unreachable = !error.status;
    visit.problem = unreachable ? null : error;
    if ([401, 404].includes(error.status)) visit.data = undefined;
    if (error.status === 401) cluster = undefined;
  }
}

function content() {
  if (page.problem?.status === 401) return signInForm(capital(page.problem.message), refresh);
  if (cluster && !cluster.partition) return nothingThere(cluster);
  const trouble = page.problem && capital(page.problem.message);
  if (page.data !== undefined)
    return [trouble && problem(trouble), page.view.render(page.data, page)];
  if (!trouble) return null;
  const title = page.problem.status === 404 ? "Not found" : "That did not work";
  return notice(title, `${trouble}.`, link("overview", {}, "Go to the overview"));
}

function togglePause() {
  paused = !paused;
  refresh();
}

function redraw() {
  if (loading && page.data === undefined) return; // The last view stays until this one is ready.
  if (page.hash !== location.hash) return; // `arrive` is next. This would undo the last key typed.
  const state = unreachable ? "Offline" : paused ? "Paused" : "Live";
  draw(
    document.getElementById("page"),
    topBar({ cluster, tab: page.view.tab ?? page.name, state, togglePause, redraw }),
    banner(cluster, unreachable),
    h(
      "main",
      {
        key: page.subject,
        class: `view-${VIEWS.has(page.name) && page.name}${unreachable ? " stale" : ""}`,
      },
      content(),
    ),
  );
  if (page.moved) {
    page.moved = false;
    scrollTo(0, 0);
    document.querySelector("h1")?.focus({ preventScroll: true });
  }
}

addEventListener("hashchange", arrive);
document.addEventListener("visibilitychange", () => document.hidden || paused || refresh());
addEventListener("keydown", (event) => {
  const box = document.querySelector("input.search");
  if (event.key === "/" && box && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    box.select();
    box.focus();
  }
});
arrive();
