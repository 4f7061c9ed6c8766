// The timeline: one period of the model's activity, with a choice of the others.

import { iconButton } from "../controls.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { clock, count, duration } from "../format.js";
import { timelineAddress } from "../routes.js";
import { empty, loaded } from "../widgets.js";
import { chart, scale } from "./chart.js";
import { pathPanel, spanPanel } from "./panel.js";

/** @import {Feed} from "../feeds.js" */
/** @import {LiveModel} from "../model.js" */
/** @import {Period, Topics} from "../types.js" */

const KEY = [
  ["bar.is-hook", "hook"],
  ["bar.is-hook.critical", "critical path"],
  ["bar.is-hook.is-failed", "failed"],
  ["bar.is-pause", "paused"],
  ["bar.is-machine", "machine starts"],
  ["bar.is-workload", "workload starts"],
  ["lock-wait", "lock wait"],
  ["moment.is-write", "write outside hooks"],
];

/** @type {{model: string, feed: Feed<Topics["timeline"]>} | undefined} */
let last;

/**
 * @param {LiveModel} model
 * @param {URLSearchParams} query
 */
export function timelineView(model, query) {
  const [at, chosen] = [query.get("at") ?? "", query.get("chosen") ?? ""];
  const wanted = watch("timeline", model.name, at);
  // What was shown stays until the next period has come, so that choosing a hook neither blinks nor loses the focus.
  const feed = wanted.isLoaded || last?.model !== model.name ? wanted : last.feed;
  last = { model: model.name, feed };
  return loaded(feed, () => {
    const path = feed.table("about").get("path");
    if (!path) return empty("clock", "No hook has run yet", "Hooks appear here as they run, each with what caused it.");
    const spans = feed.table("spans");
    const key = KEY.map(([selector, text]) => h("span", null, h(`i.${selector}`), text));
    return h(
      "div.split",
      null,
      h(
        "div.timeline",
        null,
        toolbar(model, feed.rows("periods"), at && path.period.id),
        chart({ model, path, spans, chosen }),
        h("footer.key", { "aria-hidden": "true" }, key),
      ),
      h(
        "aside.sidebar",
        { key: chosen, tabindex: 0, "aria-label": chosen ? "Details" : "Critical path" },
        chosen ? spanPanel(model, path.period.id, chosen) : pathPanel(model, path, spans),
      ),
    );
  });
}

/**
 * @param {LiveModel} model
 * @param {Period[]} periods
 * @param {string} current Empty while the view follows the latest.
 */
function toolbar(model, periods, current) {
  periods.sort((a, b) => b.start - a.start);
  const describe = (/** @type {Period} */ { start, end, title, hooks }) =>
    `${clock(start)} · ${count(hooks, "hook")} in ${duration(end - start)} · ${title.replace(/(?<=.{70}).+/, "…")}`;
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => {
    location.hash = timelineAddress(model.name, target.value);
  };
  return h(
    "div.tools",
    null,
    h(
      "select.periods",
      { "aria-label": "Period", value: current, onchange },
      h("option", { value: "" }, `Latest: ${describe(periods[0])}`),
      periods.map((period) => h("option", { key: period.id, value: period.id }, describe(period))),
    ),
    h(
      "div.joined-buttons",
      null,
      iconButton("minus", "Zoom out", () => scale.zoom(1 / 2)),
      iconButton("plus", "Zoom in", () => scale.zoom(2)),
      iconButton("fit", "Show the whole period", scale.fit),
    ),
  );
}
