// All that a view shows follows from the address, as in #/nodes?rack=r1, so any view can be linked to.

const KEPT = ["rm_id", "partition", "resource"]; // These follow the reader from view to view.

export function here() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  return { view: view || "overview", params: Object.fromEntries(new URLSearchParams(query)) };
}

export function queryOf(params) {
  const query = `${new URLSearchParams(Object.entries(params).filter(([, value]) => value))}`;
  return query && `?${query}`;
}

let keptFor, keptParams; // A map has thousands of links.

export function kept() {
  if (keptFor !== location.hash) {
    const { params } = here();
    [keptFor, keptParams] = [location.hash, Object.fromEntries(KEPT.map((n) => [n, params[n]]))];
  }
  return keptParams;
}

export const to = (view, params = {}) => `#/${view}${queryOf({ ...kept(), ...params })}`;

/** This view with other parameters, from its first page. */
export function changed(params) {
  const now = here();
  return to(now.view, { ...now.params, offset: "", ...params });
}

export function go(address) {
  location.hash = address;
}

/** Adds nothing to the browser's history. */
export function replace(address) {
  location.replace(address);
}
