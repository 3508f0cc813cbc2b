// Asking the core. Addresses are relative, so that the page works behind a path prefix.

import { kept, queryOf } from "./address.js";
import { authorization } from "./sign-in.js";

const PATIENCE_MS = 10_000;
const LONG_PATIENCE_MS = 120_000;

/** With status 0 the core was not reached. */
export class Problem extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function ask(path, patience, options = {}) {
  let response, body;
  try {
    response = await fetch(`api/v1/${path}`, {
      signal: AbortSignal.timeout(patience),
      ...options,
      headers: { ...options.headers, ...authorization() },
    });
    body = await response.json();
  } catch {
    throw new Problem(0, "The core does not answer."); // Or a proxy answers for it, and not in JSON.
  }
  if (!response.ok) throw new Problem(response.status, body.message ?? response.statusText);
  return body;
}

/** One of the dashboard's own routes, about the partition and resource that are chosen. */
export const get = (name, params = {}) =>
  ask(`dashboard/${name}${queryOf({ ...kept(), ...params })}`, PATIENCE_MS);

export const why = (params) =>
  ask(`why${queryOf(params)}`, params.remedies ? LONG_PATIENCE_MS : PATIENCE_MS);

export const preview = (request) =>
  ask("preview", LONG_PATIENCE_MS, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(request),
  });

/** A question that is not repeated with each refresh. Its state is kept in `page.memory[name]`. */
export async function once(page, name, question) {
  const state = (page.memory[name] = { busy: true });
  page.redraw();
  try {
    state.answer = await question();
  } catch (error) {
    state.problem = error.message;
  }
  Object.assign(state, { busy: false, at_ns: page.cluster.now_ns });
  page.redraw();
}
