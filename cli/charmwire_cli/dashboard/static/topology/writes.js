// A write, travelling along its relation from the side that made it.

import { redraw } from "../redraw.js";

/** @import {LiveModel} from "../model.js" */
/** @import {Write} from "../types.js" */
/** @import {Route} from "./geometry.js" */

const TRAVEL_MS = 1400;
// Writes that follow each other sooner than this only keep their line lit. A stream of them would be unreadable.
const STEADY_MS = 1500;
const LIT_MS = 2500;
const MOST_TRAVELLING = 8;

/** @typedef {{snapshot: string, writes: Map<string, Write & {arrived: number}>}} Seen */

/** @type {WeakMap<Element, Seen>} */
const seenOn = new WeakMap();
/** @type {Map<string, number>} */
const lit = new Map();

/**
 * @param {LiveModel} model
 * @param {number} relation
 */
export function isLit(model, relation) {
  return lit.has(`${model.name} ${relation}`);
}

/**
 * Send off the writes that have come since the last call. Those from before the layer was drawn are not news.
 * @param {Element} layer
 * @param {LiveModel} model
 * @param {Map<number, Route>} routes
 */
export function showWrites(layer, model, routes) {
  const snapshot = `${model.name} ${model.feed.snapshots}`;
  const known = seenOn.get(layer);
  const seen = known?.snapshot === snapshot ? known : { snapshot, writes: new Map() };
  seenOn.set(layer, seen);
  const writes = model.feed.table("writes");
  for (const key of seen.writes.keys()) if (!writes.has(key)) seen.writes.delete(key);
  for (const [key, write] of writes) {
    const last = seen.writes.get(key);
    if (last?.count === write.count) continue;
    const arrived = seen === known ? performance.now() : Number.NEGATIVE_INFINITY;
    seen.writes.set(key, { ...write, arrived });
    const route = routes.get(write.relation);
    if (seen !== known || !route) continue;
    light(`${model.name} ${write.relation}`);
    // The server coalesces a stream, so one update can stand for many writes.
    const gap = last ? (arrived - last.arrived) / Math.min(write.count - last.count, 3) : Number.POSITIVE_INFINITY;
    const isSteady = gap < STEADY_MS && last?.isWithdrawal === write.isWithdrawal;
    const ends = model.feed.table("relations").get(String(write.relation))?.ends ?? [];
    const isFromProvider = ends[0]?.application === write.application;
    if (!isSteady && layer.childElementCount < MOST_TRAVELLING) travel(layer, write, route, isFromProvider);
  }
}

/** @param {string} key */
function light(key) {
  if (!lit.has(key)) redraw();
  clearTimeout(lit.get(key));
  const darken = () => lit.delete(key) && redraw();
  lit.set(key, setTimeout(darken, LIT_MS));
}

/**
 * @param {Element} layer
 * @param {Write} write
 * @param {Route} route
 * @param {boolean} isBackwards
 */
function travel(layer, { keys, isWithdrawal }, { line }, isBackwards) {
  const pill = layer.appendChild(document.createElement("span"));
  pill.className = isWithdrawal ? "write withdrawn" : "write";
  pill.textContent = keys;
  pill.style.offsetPath = `path("${line}")`;
  const isStill = matchMedia("(prefers-reduced-motion: reduce)").matches;
  const frames = { offsetDistance: isStill ? ["50%", "50%"] : ["0%", "100%"], opacity: [0, 1, 1, 1, 1, 1, 1, 1, 0] };
  const direction = isBackwards ? "reverse" : "normal";
  const animation = pill.animate(frames, { duration: TRAVEL_MS, easing: "cubic-bezier(.3,.1,.7,.9)", direction });
  animation.onfinish = () => pill.remove();
}
