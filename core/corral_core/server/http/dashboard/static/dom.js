// Describing elements, and bringing the page in line with a description. A string only ever
// becomes a text node or an attribute's value. Elements are kept, and with them focus and selection.

const SVG = "http://www.w3.org/2000/svg";
// Control characters, and those that reverse the direction of the text after them.
const HIDDEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

const visible = (text) =>
  text.replace(HIDDEN, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** h("a.big", { href }, "text", ...). Children that are null, false or "" are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const first = rest[0];
  const props = first?.constructor === Object && !first.tag ? { ...rest.shift() } : {};
  if (classes.length) props.class = [...classes, props.class ?? ""].join(" ").trim();
  const children = rest
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child.tag ? child : { tag: "#text", props: {}, text: visible(`${child}`) }));
  return { tag, props, children };
}

export function draw(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, h("div", children).children);
  if (focused?.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true }); // Moving an element takes its focus away.
  }
}

const nameOf = (item, index) => `${item.tag} ${item.props.key ?? `#${index}`}`;

function patchChildren(parent, children) {
  const old = new Map();
  parent.childNodes.forEach((node) => old.set(node.drawnAs, node));
  let unkeyed = 0;
  const nodes = children.map((item) => {
    const name = nameOf(item, item.props.key === undefined && unkeyed++);
    const node = old.get(name) ?? create(parent, item);
    old.delete(name);
    node.drawnAs = name;
    patch(node, item);
    return node;
  });
  old.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

function create(parent, { tag }) {
  if (tag === "#text") return document.createTextNode("");
  const isSvg = tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function patch(node, item) {
  if (item.tag === "#text") {
    if (node.data !== item.text) node.data = item.text;
    return;
  }
  const before = node.drawnWith ?? {};
  node.drawnWith = item.props;
  patchChildren(node, item.children); // First, or a select would lack the option for its value.
  for (const name in { ...before, ...item.props }) {
    if (name !== "key" && before[name] !== item.props[name]) set(node, name, item.props[name]);
  }
}

function set(node, name, value) {
  if (name.startsWith("on")) node[name] = value ?? null;
  else if (name === "value" && node.localName !== "option") {
    if (node.value !== value) node.value = value ?? "";
  } else if (name.startsWith("--")) node.style.setProperty(name, value);
  else if (value === undefined || value === null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : name === "title" ? visible(value) : value);
}
