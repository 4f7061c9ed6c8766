// Beside the topology: the units that need somebody, and what has just happened.

import { h } from "../dom.js";
import { applicationOf, clock, naturally } from "../format.js";
import { icon } from "../icons.js";
import { shortName } from "../model.js";
import { address, addressOf } from "../routes.js";
import { messageOf, rank, stateIcon, stateOf, toneOf } from "../states.js";
import { clipped } from "../widgets.js";

/** @import {LiveModel} from "../model.js" */
/** @import {Activity, Unit} from "../types.js" */

const MOST_TROUBLED = 5;

/** @param {LiveModel} model */
export function sidebar(model) {
  const troubled = model.feed
    .rows("units")
    .filter((unit) => rank(stateOf(unit)) <= rank("paused"))
    .sort((a, b) => rank(stateOf(a)) - rank(stateOf(b)) || naturally(a.name, b.name));
  const rest = troubled.length - MOST_TROUBLED;
  const events = [...model.feed.table("activity")].sort(([a], [b]) => Number(b) - Number(a));
  return h(
    "aside.sidebar",
    { tabindex: 0, "aria-label": "Attention and activity" },
    troubled.length > 0 && [
      h("h2", null, "Needs attention", h("span.muted", null, troubled.length)),
      troubled.slice(0, MOST_TROUBLED).map((unit) => trouble(model, unit)),
      rest > 0 && h("a.rest", { href: address(model.name, "units") }, `and ${rest} more`),
    ],
    h("h2", null, "Activity", h("a", { href: address(model.name, "timeline") }, "Timeline")),
    events.map(([key, event]) => activity(model, key, event)),
    !events.length && h("p.rest.muted", null, "Writes and changes of status appear here as they happen."),
  );
}

/**
 * @param {LiveModel} model
 * @param {Unit} unit
 */
function trouble(model, unit) {
  const state = stateOf(unit);
  return h(
    "a.event",
    { key: unit.name, href: addressOf(model.name, unit.name) },
    stateIcon(state),
    h("strong", null, clipped(unit.name)),
    h("span.toned", { class: [toneOf(state)] }, state),
    h("p", null, messageOf(unit)),
  );
}

/**
 * @param {LiveModel} model
 * @param {string} key
 * @param {Activity} event
 */
function activity(model, key, { time, subject, text, tone, times }) {
  const hasPage = model.feed.table("nodes").has(applicationOf(subject)) && !subject.startsWith("remote-");
  return h(
    hasPage ? "a.event" : "div.event",
    { key, href: hasPage && addressOf(model.name, subject) },
    tone && tone !== "write" ? stateIcon(tone) : h("span.toned", { class: [tone ? "accent" : "unknown"] }, icon(tone)),
    h("strong", null, clipped(shortName(subject))),
    h("time", null, clock(time)),
    h("p", null, shortName(text), times > 1 && `, ${times} times`),
  );
}
