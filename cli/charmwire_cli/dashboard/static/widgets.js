// The parts that several views share.

import { button } from "./controls.js";
import { h } from "./dom.js";
import { ago, clock, count } from "./format.js";
import { icon } from "./icons.js";
import { redraw } from "./redraw.js";

/** @import {Child} from "./dom.js" */
/** @import {Feed} from "./feeds.js" */
/** @import {Change, Tree} from "./types.js" */

/** @type {Map<string, string>} */
const inputs = new Map();
/** @type {Map<string, number>} */
const limits = new Map();

/**
 * @param {Child} title
 * @param {Child} aside What goes at the other end of the heading.
 * @param {...Child} body
 */
export function card(title, aside, ...body) {
  return h("section.card", null, h("header", null, h("h2", null, title), aside), body);
}

/**
 * @param {string} name An icon's.
 * @param {string} title
 * @param {...Child} advice
 */
export function empty(name, title, ...advice) {
  return h("div.empty", null, icon(name), h("h2", null, title), h("p", null, advice));
}

/**
 * The view of a feed, once there is one.
 * @param {Feed<any>} feed
 * @param {() => Child} view
 * @returns {Child}
 */
export function loaded(feed, view) {
  const { problem } = feed;
  if (problem && problem.kind !== "away") {
    return empty("unknown", problem.kind === "missing" ? "Not here" : "This cannot be shown", problem.text);
  }
  if (feed.isLoaded) return view();
  return problem ? empty("waiting", "Waiting for the controller") : h("p.loading", null, "Loading…");
}

/** @param {string} text */
export function code(text) {
  return h("code", null, text);
}

/** @param {string} text */
export function tag(text, tone = "") {
  return h("span.tag", { class: [tone] }, text);
}

/**
 * A name on one line. If it is cut short, a unit's number stays.
 * @param {string} name
 */
export function clipped(name) {
  const [, start, number] = name.match(/^(.*?)(\/\d+)?$/s) ?? [];
  return h("span.clipped", { title: name }, h("span", null, start), number);
}

/** @param {number} time */
export function age(time) {
  return h("time", { title: clock(time, true) }, ago(time));
}

/**
 * What has been typed or chosen in the field of that key. It outlasts the view.
 * @param {string} key
 */
export function typed(key, initial = "") {
  return inputs.get(key) ?? initial;
}

/**
 * The props that tie an input or a select to `typed`.
 * @param {string} key
 */
export function binding(key, initial = "") {
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    inputs.set(key, target.value);
    redraw();
  };
  return { value: typed(key, initial), oninput };
}

/**
 * @param {string} key
 * @param {string} label
 */
export function searchBox(key, label, props = {}) {
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, ...binding(key), ...props });
  return h("label.search", null, icon("search"), input, h("kbd", { "aria-hidden": "true" }, "/"));
}

/**
 * The first so many of a long list, and a button for more.
 * @template T
 * @param {string} key
 * @param {T[]} all
 * @param {number} step
 * @returns {[T[], Child]}
 */
export function firstOf(key, all, step) {
  const limit = limits.get(key) ?? step;
  const more = () => limits.set(key, limit + step) && redraw();
  const rest = all.length - limit;
  const note = h("span.muted", null, `${count(rest, "other")} not shown`);
  return [all.slice(0, limit), rest > 0 && h("div.more", null, button("Show more", more), note)];
}

/** @param {[string, Child][]} pairs Those without a value are left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return h(
    "dl.facts",
    null,
    given.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
  );
}

/** @param {Change[]} changes */
export function diff(changes) {
  /** @type {(kind: string, sign: string, key: string, value: string | null) => Child} */
  const line = (kind, sign, key, value) =>
    value !== null && h(kind, null, h("b", null, sign), h("span", null, h("strong", null, key), ` = ${value}`));
  const lines = changes.map((change, index) => [
    change.bag && change.bag !== changes[index - 1]?.bag && h("p", null, change.bag),
    line("del", "−", change.key, change.old),
    line("ins", "+", change.key, change.new),
  ]);
  return h("div.diff", null, lines);
}

/**
 * JSON, with its first three levels open.
 * @param {Tree} tree
 * @returns {Child}
 */
export function jsonTree({ key, type, text, children }, depth = 0) {
  const name = key !== undefined && h("span.json-key", null, `${key}: `);
  if (!children) return h("div.json", null, name, h("span", { class: [type] }, type === "string" ? `"${text}"` : text));
  const size = type === "array" ? `[${count(children.length, "item")}]` : `{${count(children.length, "key")}}`;
  return h(
    "details.json",
    { open: depth < 3 && children.length <= 20 },
    h("summary", null, name, h("span.muted", null, size)),
    children.map((child) => jsonTree(child, depth + 1)),
  );
}
