// A unit's or an application's log, live.

import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { clock, matches } from "../format.js";
import { binding, card, empty, loaded, searchBox, typed } from "../widgets.js";

/** @import {LiveModel} from "../model.js" */
/** @import {LogLine} from "../types.js" */

const LEVELS = ["TRACE", "DEBUG", "INFO", "WARNING", "ERROR"];

/**
 * @param {LiveModel} model
 * @param {string} target
 */
export function logTab(model, target) {
  const level = typed("log level", "DEBUG");
  const feed = watch("log", model.name, target, level, model.access);
  const choices = LEVELS.map((each) => h("option", { value: each }, `${each.toLowerCase()} and above`));
  const tools = h(
    "div.tools",
    null,
    h("select", { "aria-label": "Level", ...binding("log level", "DEBUG") }, choices),
    searchBox("log", "Filter lines"),
  );
  const body = loaded(feed, () => {
    const all = [...feed.table("lines")];
    const found = all.filter(([, line]) => matches(typed("log"), line.source, line.module, line.message));
    // Machines send their lines in batches, so those of several units come out of order.
    found.sort(([, a], [, b]) => a.time - b.time);
    if (found.length) return logLines(found, !target.includes("/"));
    if (all.length) return empty("search", "No line matches", "Only the newest 1,000 lines are searched.");
    return empty("unknown", "Nothing has been logged", "Lines at this level or above appear here as they come.");
  });
  return card("Log", tools, body);
}

/**
 * The box is laid out from its end, so it follows new lines unless it has been scrolled back.
 * @param {[string, LogLine][]} lines
 * @param {boolean} withSource
 */
export function logLines(lines, withSource) {
  const rows = lines.map(([key, line]) =>
    h(
      "div.log-line",
      { key, class: [`level-${line.level.toLowerCase()}`], title: line.module },
      h("time", null, clock(line.time, true)),
      h("b", null, line.level),
      withSource && h("i", null, line.source),
      h("span", null, line.message),
    ),
  );
  return h("div.log", { tabindex: 0, role: "region", "aria-label": "Log" }, h("div", null, rows));
}
