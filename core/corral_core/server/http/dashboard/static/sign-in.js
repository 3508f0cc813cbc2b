// The bearer token, and the form that asks for it. It is kept until the tab is closed, and is
// never in an address or a cookie.

import { h } from "./dom.js";
import { problem } from "./parts.js";

const KEY = "corral-token";
let token = "";
try {
  token = sessionStorage.getItem(KEY) ?? "";
} catch {
  // With storage blocked, it lasts until the page is loaded again.
}

export const authorization = () => (token ? { Authorization: `Bearer ${token}` } : {});

function keep(value) {
  token = value;
  try {
    if (value) sessionStorage.setItem(KEY, value);
    else sessionStorage.removeItem(KEY);
  } catch {
    // As above.
  }
}

function signOut() {
  keep("");
  location.reload(); // So that nothing that it has shown is left.
}

export const signOutButton = () =>
  token && h("button", { key: "sign-out", onclick: signOut }, "Sign out");

export function signInForm(refusal, again) {
  const onsubmit = (event) => {
    event.preventDefault();
    // What a header cannot hold would fail before the core could say that it is wrong.
    keep(new FormData(event.target).get("token").trim().replace(/[^!-~]/g, "?"));
    event.target.reset();
    again();
  };
  const input = { name: "token", type: "password", required: true, autocomplete: "off" };
  return h(
    "div.notice",
    { key: "sign-in" },
    h("h1", { tabindex: -1 }, "Sign in"),
    token ? problem("That token is not accepted.") : h("p", `${refusal}.`),
    h(
      "form.form",
      { key: "form", onsubmit },
      h("label.field", h("span", "Token"), h("input", input)),
      h("button.primary", "Sign in"),
    ),
  );
}
