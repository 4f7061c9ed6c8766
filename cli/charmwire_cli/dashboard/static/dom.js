// Descriptions of elements, and bringing the document in line with them. A string only ever becomes a text node or an
// attribute's value, so nothing that a charm or a user wrote can be markup.

/**
 * @typedef {Record<string, any>} Props Attributes, and `key`, `style`, `value`, `ref` and handlers such as `onclick`.
 * @typedef {{tag: string, key: string, props: Props, text: string, children: View[], node?: Node}} View
 * @typedef {View | string | number | boolean | null | undefined | Child[]} Child
 */

const SVG_TAGS = new Set(["svg", "g", "path"]);

/**
 * @param {string} selector A tag with classes, such as "a.button.primary".
 * @param {Props | null} [props] In `class`, a list, whose false entries are left out.
 * @param {...Child} children
 * @returns {View}
 */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const all = { ...props, class: [...classes, ...(props?.class ?? [])].filter(Boolean).join(" ") || null };
  return { tag, key: "", props: all, text: "", children: flatten(children, "", []) };
}

/**
 * A child without a `key` is known by its place, which the absent children before it keep open.
 * @param {Child[]} children
 * @param {string} place
 * @param {View[]} into
 */
function flatten(children, place, into) {
  children.forEach((child, index) => {
    if (Array.isArray(child)) {
      flatten(child, `${place}${index}.`, into);
    } else if (typeof child === "number" || (typeof child === "string" && child)) {
      into.push({ tag: "", key: `${place}${index}`, props: {}, text: String(child), children: [] });
    } else if (child && typeof child === "object") {
      child.key = `${place}${child.props.key ?? index}<${child.tag}`;
      into.push(child);
    }
  });
  return into;
}

/** @type {WeakMap<Element, View[]>} */
const drawn = new WeakMap();

/**
 * Change only what differs from the last call, so that focus, selections and what was typed all stay.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function draw(parent, children) {
  const views = flatten(children, "", []);
  /** @type {(() => void)[]} */
  const afterwards = [];
  patchChildren(parent, drawn.get(parent) ?? [], views, afterwards);
  drawn.set(parent, views);
  for (const call of afterwards) call();
}

/**
 * @param {Node} parent
 * @param {View[]} before
 * @param {View[]} after
 * @param {(() => void)[]} afterwards
 */
function patchChildren(parent, before, after, afterwards) {
  const old = new Map(before.map((view) => [view.key, view]));
  const nodes = after.map((view) => {
    const previous = old.get(view.key);
    old.delete(view.key);
    return patch(previous, view, afterwards);
  });
  const kept = new Set(nodes);
  for (const { node } of before) if (node && !kept.has(node)) parent.removeChild(node);
  let next = parent.firstChild;
  for (const node of nodes) {
    // A node that is moved loses the focus, so the others are moved around the one that has it.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {View | undefined} old
 * @param {View} view
 * @param {(() => void)[]} afterwards
 */
function patch(old, view, afterwards) {
  const node = old?.node ?? create(view);
  view.node = node;
  if (node instanceof HTMLElement || node instanceof SVGElement) {
    patchChildren(node, old?.children ?? [], view.children, afterwards);
    for (const name in { ...old?.props, ...view.props }) {
      if (view.props[name] !== old?.props[name]) setProp(node, name, view.props[name], old?.props[name]);
    }
    if (view.props.ref) afterwards.push(() => view.props.ref(node));
  } else if (old && old.text !== view.text) {
    node.nodeValue = view.text;
  }
  return node;
}

/** @param {View} view */
function create({ tag, text }) {
  if (!tag) return document.createTextNode(text);
  return SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {string} name
 * @param {any} value
 * @param {any} old
 */
function setProp(element, name, value, old) {
  if (name === "key" || name === "ref") return;
  if (name === "style") {
    for (const property in { ...old, ...value }) {
      if (value?.[property] !== old?.[property]) element.style.setProperty(property, value?.[property] ?? "");
    }
  } else if (name === "value" || name.startsWith("on")) {
    if (Reflect.get(element, name) !== value) Reflect.set(element, name, value ?? null);
  } else if (value === null || value === undefined || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : value);
  }
}
