// Beside the timeline: why a period took as long as it did, or the details of the chosen span.

import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { clock, duration, now } from "../format.js";
import { icon } from "../icons.js";
import { relationName, shortName } from "../model.js";
import { address, addressOf, timelineAddress } from "../routes.js";
import { stateBadge } from "../states.js";
import { logLines } from "../views/log.js";
import { facts, firstOf, loaded } from "../widgets.js";

/** @import {LiveModel} from "../model.js" */
/** @import {Path, Span, SpanDetails} from "../types.js" */

/** @typedef {Path["links"][number]} Link */

const MOST_STEPS = 16;

/** @type {Record<string, string>} */
const SHARES = {
  hooks: "Hooks",
  lock: "Hooks queued on one machine",
  machines: "Starting machines",
  workloads: "Starting workloads",
  paused: "Paused",
  idle: "Idle until the next cause",
  between: "Between hooks",
};

/**
 * @param {LiveModel} model
 * @param {Path} path
 * @param {Map<string, Span>} spans
 */
export function pathPanel(model, { period, links, shares }, spans) {
  const parts = Object.entries(shares).filter(([, seconds]) => seconds >= 0.0005);
  const legend = parts
    .toSorted(([, a], [, b]) => b - a)
    .map(([name, seconds]) =>
      h("p.share", null, h("i", { class: [`share-${name}`] }), h("span.grow", null, SHARES[name]), duration(seconds)),
    );
  const bar = parts.map(([name, seconds]) =>
    h("i", { class: [`share-${name}`], style: { "flex-grow": seconds * 1000 } }),
  );
  return [
    h("h2", null, `Why it took ${duration(period.end - period.start)}`),
    h("div.shares", null, h("div.share-bar", null, bar), legend),
    h("h2", null, "Critical path"),
    h("p.rest.muted", null, "Each step is the last thing that the next one waited for."),
    steps(model, { period, links, shares }, spans),
  ];
}

/**
 * In a long path, each run of short steps is folded away, so that those that matter stand out.
 * @param {LiveModel} model
 * @param {Path} path
 * @param {Map<string, Span>} spans
 */
function steps(model, { period, links }, spans) {
  const longest = Math.max(...links.map(({ seconds }) => seconds), 0.001);
  const least =
    links.length > MOST_STEPS ? links.map(({ seconds }) => seconds).sort((a, b) => b - a)[MOST_STEPS / 2] : -1;
  const isShort = (/** @type {Link} */ link) => link.seconds <= least && spans.get(link.span)?.kind !== "command";
  const row = (/** @type {Link} */ { span: id, seconds, waited }) => {
    const span = spans.get(id);
    const time = seconds >= 0.0005 ? duration(seconds) : "";
    return span && spanRow(model, period.id, span, time, waited === "lock" ? "after the lock" : "", seconds / longest);
  };
  /** @type {Link[][]} */
  const runs = [];
  for (const link of links) {
    const run = runs.at(-1);
    if (run && isShort(link) && isShort(run[0])) run.push(link);
    else runs.push([link]);
  }
  return runs.map((run) => {
    if (run.length < 3) return run.map(row);
    const [shown, more] = firstOf(`steps ${run[0].span}`, run, 30);
    const total = duration(run.reduce((sum, { seconds }) => sum + seconds, 0));
    const summary = h("summary", null, `${run.length} shorter steps`, h("span", null, total));
    return h("details.short-steps", null, summary, shown.map(row), more);
  });
}

/**
 * @param {LiveModel} model
 * @param {string} at
 * @param {Span} span
 * @param {string} time
 */
function spanRow(model, at, span, time, note = "", fraction = 0) {
  const place = span.kind === "command" ? span.detail : shortName(span.lane);
  return h(
    "a.step",
    { key: span.id, href: timelineAddress(model.name, at, span.id), style: { "--fraction": fraction } },
    h("strong", null, span.kind === "command" ? `ctl ${span.label}` : span.label),
    h("span", null, time),
    h("p", null, [place, note].filter(Boolean).join(", ")),
  );
}

/**
 * @param {LiveModel} model
 * @param {string} at
 * @param {string} id
 */
export function spanPanel(model, at, id) {
  const feed = watch("span", model.name, id, model.access);
  const span = feed.table("about").get("span");
  const close = h("a.button.square", { href: timelineAddress(model.name, at), "aria-label": "Close" }, icon("close"));
  const lines = [...feed.table("lines")];
  const body = loaded(feed, () => {
    if (!span) return null;
    const effects = span.effects.map((effect) => h("li", null, effect));
    const woken = span.woken.map((each) => spanRow(model, each.id, each, `+${duration(each.start - each.triggered)}`));
    const hasLog = span.kind === "hook" || span.kind === "task";
    return [
      spanFacts(model, span),
      (effects.length > 0 || span.kind === "hook") && [
        h("h2", null, span.kind === "command" ? "Changes" : "Writes"),
        effects.length ? h("ul.effects", null, effects) : h("p.rest.muted", null, "It has published nothing."),
      ],
      woken.length > 0 && [h("h2", null, "Caused", h("span.muted", null, span.wokenTotal)), woken],
      hasLog && [
        h("h2", null, "Log"),
        lines.length ? logLines(lines, false) : h("p.rest.muted", null, "No line of it is in the log."),
      ],
    ];
  });
  return [h("header", null, h("h2", null, span?.label), close), body];
}

/**
 * @param {LiveModel} model
 * @param {SpanDetails} span
 */
function spanFacts(model, span) {
  const { lane, kind, start, end, result, cause, trigger } = span;
  const relation = model.feed.table("relations").get(String(span.relation));
  const isMoment = kind === "write" || kind === "command";
  const hasPage = model.feed.table("units").has(lane);
  return facts([
    ["Unit", hasPage ? h("a", { href: addressOf(model.name, lane) }, lane) : shortName(lane)],
    ["Result", (kind === "hook" || kind === "task") && stateBadge(result || "running")],
    ["Detail", span.detail],
    ["Cause", trigger ? h("a", { href: timelineAddress(model.name, trigger, trigger) }, cause) : cause],
    ["Relation", relation && h("a", { href: address(model.name, "relations", relation.id) }, relationName(relation))],
    [isMoment ? "Time" : "Started", clock(start, true)],
    ["Took", !isMoment && (end === null ? `${duration(Math.max(now() - start, 0))} so far` : duration(end - start))],
    ["Lock wait", span.lockWait > 0 && duration(start - span.lockWait)],
  ]);
}
