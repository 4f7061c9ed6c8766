// The timeline's chart: a lane for each unit, its spans as bars, and arrows from writes to the hooks that they caused.
// Only the lanes in view are drawn, since there may be thousands.

import { h } from "../dom.js";
import { duration, naturally } from "../format.js";
import { gestures, panningKeys } from "../gestures.js";
import { shortName } from "../model.js";
import { measuring, redraw } from "../redraw.js";
import { addressOf, timelineAddress } from "../routes.js";
import { clipped } from "../widgets.js";
import { TimeScale } from "./scale.js";

/** @import {LiveModel} from "../model.js" */
/** @import {Path, Span} from "../types.js" */
/**
 * @typedef {object} Drawing
 * @property {LiveModel} model
 * @property {Path} path
 * @property {Map<string, Span>} spans
 * @property {string} chosen
 */

const LANE = 34;
const AXIS = 28;
const MOST_ARROWS = 150;

export const scale = new TimeScale();
const size = { width: 0, height: 0 };
const measure = measuring(size);
/** @type {Element | undefined} */
let scroller;
let revealed = "";

/** @param {Drawing} drawing */
export function chart(drawing) {
  const { model, path, spans, chosen } = drawing;
  const labelWidth = size.width < 640 ? 104 : 176;
  scale.follow(path.period, Math.max(size.width - labelWidth, 1));
  const names = [...new Set([...spans.values()].map(({ lane }) => lane))].sort(naturally);
  const lanes = new Map(names.map((name, index) => [name, index]));
  const first = Math.max(0, Math.floor((scroller?.isConnected ? scroller.scrollTop : 0) / LANE) - 4);
  const last = first + Math.ceil(size.height / LANE) + 8;
  const isInView = (/** @type {Span} */ span) =>
    (lanes.get(span.lane) ?? -1) >= first && (lanes.get(span.lane) ?? 0) <= last;
  const critical = new Set(path.links.map(({ span }) => span));
  const bars = [...spans.values()]
    .filter((span) => isInView(span) && (span.lockWait || span.start) <= scale.to && endOf(span) >= scale.from)
    .sort((a, b) => (lanes.get(a.lane) ?? 0) - (lanes.get(b.lane) ?? 0) || a.start - b.start)
    .filter(distinct(chosen))
    .flatMap((span) => bar(drawing, span, (lanes.get(span.lane) ?? 0) * LANE, critical.has(span.id)));
  const labels = names.slice(first, last + 1).map((name, index) => laneLabel(model, name, (first + index) * LANE));
  const { step, offsets } = scale.ticks(path.period.start);
  const at = (/** @type {number} */ offset) => ({ left: `${scale.x(path.period.start + offset).toFixed(1)}px` });

  const ref = (/** @type {Element} */ element) => {
    scroller = element;
    measure(element);
    const span = spans.get(chosen);
    if (size.width && span && revealed !== chosen) reveal(element, span, (lanes.get(span.lane) ?? 0) * LANE);
    if (size.width && (span || !chosen)) revealed = chosen;
  };
  const pan = (/** @type {number} */ dx, /** @type {number} */ dy) => {
    scroller?.scrollBy(0, -dy);
    scale.pan(dx);
  };
  const onwheel = (/** @type {WheelEvent & {currentTarget: Element}} */ event) => {
    const isZoom = event.ctrlKey || event.metaKey;
    if (!isZoom && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
    event.preventDefault();
    const x = event.clientX - event.currentTarget.getBoundingClientRect().left;
    if (isZoom) scale.zoom(Math.exp(-Math.max(-40, Math.min(40, event.deltaY)) / 120), x);
    else scale.pan(-event.deltaX);
  };
  return h(
    "div.chart",
    {
      ref,
      onscroll: redraw,
      onkeydown: panningKeys(pan, scale.zoom, scale.fit),
      tabindex: 0,
      role: "group",
      "aria-label": "Timeline. The arrow keys pan, plus and minus zoom, and zero fits it.",
      style: { "--label-width": `${labelWidth}px`, "--lanes": names.length },
    },
    size.width > 0 && [
      h(
        "div.axis",
        { "aria-hidden": "true" },
        offsets.map((offset) => h("span", { style: at(offset) }, tickLabel(offset, step))),
      ),
      h("div.lane-labels", null, labels),
      h(
        "div.lanes",
        { ...gestures(pan, scale.zoom), onwheel },
        offsets.map((offset) => h("i.gridline", { style: at(offset) })),
        h("svg.causes", { "aria-hidden": "true" }, arrows(drawing, lanes, critical, isInView)),
        bars,
      ),
    ],
  );
}

/**
 * A filter for spans in order of lane and time, which drops those that the one before would cover at this scale.
 * @param {string} chosen
 */
function distinct(chosen) {
  /** @type {Map<string, number>} */
  const covered = new Map();
  return (/** @type {Span} */ span) => {
    const [key, right] = [`${span.lane} ${span.kind} ${span.result}`, scale.x(endOf(span))];
    if (span.id !== chosen && right < (covered.get(key) ?? Number.NEGATIVE_INFINITY)) return false;
    covered.set(key, right + 3);
    return true;
  };
}

/**
 * @param {number} offset
 * @param {number} step
 */
function tickLabel(offset, step) {
  if (!offset) return "0";
  return step >= 1 || (offset < 1 && step < 0.1)
    ? duration(offset)
    : `${offset.toFixed(Math.ceil(-Math.log10(step) - 1e-9))} s`;
}

/**
 * One that has not ended reaches the chart's edge.
 * @param {Span} span
 */
function endOf(span) {
  return span.end ?? Math.max(scale.to, span.start);
}

/**
 * @param {Element} element
 * @param {Span} span
 * @param {number} top
 */
function reveal(element, span, top) {
  if (top < element.scrollTop || top + LANE + AXIS > element.scrollTop + size.height) {
    element.scrollTop = top - size.height / 2;
  }
  const half = (scale.to - scale.from) / 2;
  if (span.start > scale.to || endOf(span) < scale.from) scale.show(span.start - half, span.start + half);
}

/**
 * @param {LiveModel} model
 * @param {string} name
 * @param {number} top
 */
function laneLabel(model, name, top) {
  const props = { key: name, style: { top: `${top}px` } };
  if (!model.feed.table("units").has(name)) return h("span", props, clipped(shortName(name) || "commands"));
  return h("a", { ...props, href: addressOf(model.name, name) }, clipped(name));
}

/**
 * Between two moments, cut off a little beyond the chart's edges.
 * @param {number} from
 * @param {number} to
 * @param {number} top
 */
function extent(from, to, top) {
  const [left, right] = [Math.max(scale.x(from), -4), Math.min(scale.x(to), scale.width + 4)];
  return {
    width: right - left,
    style: { left: `${left.toFixed(1)}px`, top: `${top}px`, "--width": `${Math.max(right - left, 0).toFixed(1)}px` },
  };
}

/**
 * @param {Drawing} drawing
 * @param {Span} span
 * @param {number} top
 * @param {boolean} isCritical
 */
function bar({ model, path, chosen }, span, top, isCritical) {
  const { id, kind, start, end, result } = span;
  const isMoment = kind === "write" || kind === "command";
  const { width, style } = extent(start, endOf(span), top);
  const took = isMoment ? "" : end === null ? "so far" : duration(end - start);
  const title = [span.lane, span.label, span.detail, !isMoment && result !== "ok" && result, took]
    .filter(Boolean)
    .join(" · ");
  const wait = span.lockWait > 0 && extent(span.lockWait, start, top);
  const ondblclick = () => {
    const margin = Math.max(endOf(span) - start, 0.02);
    scale.show(start - margin, endOf(span) + margin);
  };
  return [
    wait &&
      h("i.lock-wait", {
        key: `${id} wait`,
        style: wait.style,
        title: `Waiting for the machine's lock: ${duration(start - span.lockWait)}`,
      }),
    h(
      isMoment ? "a.moment" : "a.bar",
      {
        key: id,
        href: timelineAddress(model.name, path.period.id, id),
        class: [`is-${kind}`, result && `is-${result}`, end === null && "is-open", isCritical && "critical"],
        "aria-current": id === chosen && "true",
        "aria-label": title,
        title,
        style,
        ondblclick,
      },
      !isMoment && width > 52 && h("span", null, result === "failed" && "✕ ", span.label),
    ),
  ].filter(Boolean);
}

/**
 * @param {Drawing} drawing
 * @param {Map<string, number>} lanes
 * @param {Set<string>} critical
 * @param {(span: Span) => boolean} isInView
 */
function arrows({ spans, chosen }, lanes, critical, isInView) {
  const all = [...spans.values()].flatMap((span) => {
    const source = spans.get(span.trigger);
    if (!source || !isInView(span) || span.start < scale.from || span.triggered > scale.to) return [];
    const isChosen = span.id === chosen || source.id === chosen;
    // A command causes every hook of a new unit, and so many arrows would hide those of the writes.
    const isPlain = source.kind !== "command" && source.result !== "entered";
    const isCritical = isPlain && critical.has(span.id) && critical.has(source.id);
    return isChosen || isPlain ? [{ span, source, kind: isChosen ? "chosen" : isCritical ? "critical" : "" }] : [];
  });
  const ofKind = (/** @type {string} */ name) => all.filter(({ kind }) => kind === name).slice(0, MOST_ARROWS);
  const shown = all.length > MOST_ARROWS ? ["critical", "chosen"].flatMap(ofKind) : all;
  return shown.map(({ span, source, kind }) => {
    const [from, to] = [source, span].map(({ lane }) => ((lanes.get(lane) ?? 0) + 0.5) * LANE);
    const [x1, x2] = [Math.max(scale.x(span.triggered), -500), Math.min(scale.x(span.start), scale.width + 500) + 1.5];
    const sign = Math.sign(to - from) || 1;
    const [y1, y2] = from === to ? [from - 9, to - 10] : [from + sign * 8, to - sign * 10];
    const bend = from === to ? y1 - 9 : (y1 + y2) / 2;
    const d = `M${x1} ${y1}C${x1} ${bend} ${x2} ${bend} ${x2} ${y2}m-3 ${-4 * sign}l3 ${4 * sign}l3 ${-4 * sign}`;
    return h("path", { key: span.id, d, class: [kind] });
  });
}
