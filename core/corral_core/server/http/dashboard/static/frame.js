// What surrounds every view: the bar at the top, and the states in which there is nothing to show.

import { changed, here, to } from "./address.js";
import { h } from "./dom.js";
import { link, select } from "./parts.js";
import { signOutButton } from "./sign-in.js";
import { capital, clock, inOrder, label } from "./words.js";

const TABS = ["Overview", "Queues", "Applications", "Nodes", "Evictions", "Quote", "Preview"];
const DARK = matchMedia("(prefers-color-scheme: dark)");

function storage(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // The browser may forbid it.
  }
}

const root = document.documentElement;
root.dataset.theme = storage((store) => store.getItem("corral-theme")) ?? "";
const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : DARK.matches);

function themeButton(redraw) {
  const onclick = () => {
    const dark = !isDark();
    root.dataset.theme = dark === DARK.matches ? "" : dark ? "dark" : "light";
    storage((store) => store.setItem("corral-theme", root.dataset.theme));
    redraw();
  };
  const title = "Switch between light and dark";
  return h("button", { key: "theme", onclick, title, "aria-label": title }, h("i.half"));
}

function pickers({ places, rm_id, partition, capacity, resource }) {
  const id = (place) => JSON.stringify([place.rm_id, place.partition]);
  const visit = (text) => {
    const [rm_id, partition] = JSON.parse(text);
    return to("overview", { rm_id, partition, resource: "" });
  };
  const names = inOrder(Object.keys(capacity ?? {}));
  const twins = (name) => names.filter((other) => label(other) === label(name)).length > 1;
  return [
    places.length > 1 &&
      select(
        "Partition",
        id({ rm_id, partition }),
        places.map((place) => [id(place), `${place.rm_id} / ${place.partition}`]),
        visit,
      ),
    names.length > 1 &&
      select(
        "Resource",
        resource,
        names.map((name) => [name, twins(name) ? name : label(name)]),
        (name) => changed({ resource: name }),
      ),
  ];
}

export function topBar({ cluster, tab, state, togglePause, redraw }) {
  const skip = () => document.querySelector("h1")?.focus();
  const title = state === "Paused" ? "Resume updates" : "Pause updates";
  return h(
    "header.top",
    h("button.skip", { onclick: skip }, "Skip to content"),
    h("a.brand", { href: to("overview") }, h("img", { src: "static/icon.svg", alt: "" }), "Corral"),
    h(
      "nav.tabs",
      { "aria-label": "Views" },
      TABS.map((name) =>
        h(
          "a",
          { href: to(name.toLowerCase()), "aria-current": name.toLowerCase() === tab && "page" },
          name,
        ),
      ),
    ),
    h(
      "div.tools",
      cluster && pickers(cluster),
      h(
        "button.pulse",
        { key: "pulse", class: state.toLowerCase(), onclick: togglePause, title },
        h("i"),
        state,
      ),
      themeButton(redraw),
      cluster && signOutButton(),
    ),
  );
}

export function banner(cluster, unreachable) {
  const say = (tone, ...text) => h("p.banner", { key: "banner", class: tone, role: "alert" }, text);
  if (unreachable) {
    const since = cluster ? ` This is how things stood at ${clock(cluster.now_ns)}.` : "";
    return say("bad", h("b", "The core does not answer."), since, " Trying again…");
  }
  if (!cluster?.partition) return null;
  if (cluster.connected && cluster.synced) {
    const { brakes, more_brakes } = cluster;
    const more = more_brakes ? ` And ${more_brakes} more.` : "";
    const all = brakes.map((text) => `${capital(text)}.`).join(" ");
    return brakes.length ? say("warn", h("b", "Brakes are on. "), all, more) : null;
  }
  const state = cluster.connected ? "is replaying its state" : "is disconnected";
  return say(
    "warn",
    h("b", `Resource manager ${cluster.rm_id} ${state}.`),
    " Nothing is placed until it is back.",
  );
}

export const notice = (title, ...children) =>
  h(
    "div.notice",
    { key: "notice" },
    h("h1", { tabindex: -1 }, title),
    children.map((each) => h("p", each)),
  );

export function nothingThere({ places }) {
  if (places.length) {
    const { rm_id, partition } = here().params;
    return notice(
      "There is no such partition",
      [rm_id, partition].filter(Boolean).join(" / "),
      link("overview", { rm_id: "", partition: "" }, "Go to the overview"),
    );
  }
  return notice(
    "No cluster is connected yet",
    "The core is running, and this page fills as soon as a resource manager registers with it.",
    [
      "Connect Kubernetes with ",
      h("code", "corral k8s --core ADDR"),
      ", or try ",
      h("code", "corral demo"),
      ".",
    ],
  );
}
