// Amounts and times as people read them, in the same words as the command's.

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const LABELS = new Map([["vcore", "CPU"]]);
const PLAIN = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });
const ROUNDED = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

export const number = (value) => PLAIN.format(value);
export const noun = (n, word) => (n === 1 ? word : `${word}s`);
export const count = (n, word) => `${number(n)} ${noun(n, word)}`;
export const label = (name) =>
  LABELS.get(name) ?? /(?:^|\/)([a-z]pu)$/.exec(name)?.[1].toUpperCase() ?? name;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** A resource may be called "constructor". */
export const of = (resources, name) =>
  Object.hasOwn(resources, name) ? resources[name] : undefined;

function scale(resource, value) {
  if (resource === "vcore") return [1000, "", PLAIN];
  if (!/^(memory$|ephemeral-storage$|hugepages-)/.test(resource)) return [1, "", ROUNDED];
  const power = Math.min(Math.floor(Math.log2(Math.abs(value) || 1) / 10), BYTE_UNITS.length - 1);
  return [1024 ** Math.max(power, 0), ` ${BYTE_UNITS[Math.max(power, 0)]}`, ROUNDED];
}

export function amount(resource, value) {
  const [divisor, unit, format] = scale(resource, value);
  return format.format(value / divisor) + unit;
}

export function fraction(resource, part, whole) {
  const [divisor, unit, format] = scale(resource, Math.max(part, whole));
  return `${format.format(part / divisor)} of ${format.format(whole / divisor)}${unit}`;
}

/** Devices first, then CPU and memory. */
export function inOrder(names) {
  const rank = (name) => (name.includes("/") ? 0 : ["vcore", "memory"].indexOf(name) + 1 || 3);
  return [...new Set(names)].sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
}

export function amounts(resources) {
  const names = inOrder(Object.keys(resources)).filter((name) => resources[name]);
  return names.map((name) => `${amount(name, resources[name])} ${label(name)}`).join(", ") || "–";
}

export function span(ns) {
  const s = Math.max(0, Math.floor(ns / 1e9));
  const two = (n) => `${Math.floor(n)}`.padStart(2, "0");
  if (s >= 86400) return `${Math.floor(s / 86400)}d ${two((s % 86400) / 3600)}h`;
  if (s >= 3600) return `${Math.floor(s / 3600)}h ${two((s % 3600) / 60)}m`;
  return s >= 60 ? `${Math.floor(s / 60)}m ${two(s % 60)}s` : `${s}s`;
}

export const ago = (ns, now) => `${span(now - ns)} ago`;
export const until = (ns, now) => (ns - now >= 1e9 ? `in ${span(ns - now)}` : "now");
export const clock = (ns) => new Date(ns / 1e6).toLocaleTimeString("en-GB");
export const date = (ns) => new Date(ns / 1e6).toLocaleString("sv");
export const percent = (part, whole) => `${whole > 0 ? Math.min(100, (100 * part) / whole) : 0}%`;

export function some(names, most = 8) {
  const rest = names.length > most ? ` and ${number(names.length - most)} more` : "";
  return names.slice(0, most).join(", ") + rest;
}
