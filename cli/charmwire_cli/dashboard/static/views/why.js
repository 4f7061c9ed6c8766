// `ctl why`: what a unit or an application is doing or waiting for.

import { button, perform } from "../controls.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { addressOf } from "../routes.js";
import { stateIcon, stateOf } from "../states.js";
import { card, loaded } from "../widgets.js";

/** @import {LiveModel} from "../model.js" */
/** @import {Explanation} from "../types.js" */

/**
 * @param {LiveModel} model
 * @param {string} target
 */
export function whyCard(model, target) {
  const feed = watch("why", model.name, target);
  const body = loaded(feed, () => {
    const { parts = [], loops = [] } = feed.table("about").get("why") ?? {};
    // An application's own part repeats the page's heading, unless it has more to say.
    const shown = parts.filter((each) => each.subject.includes("/") || each.details.length || parts.length === 1);
    // Units that are well have much the same to say, so only the first of them says all of it.
    const well = shown.filter(({ subject }) => isWell(model, subject)).slice(1);
    const brief = shown.map((each) => (well.includes(each) ? { ...each, details: [] } : each));
    return [brief.map((each) => part(model, each, target)), loops.map(loop)];
  });
  return card("Why", null, body);
}

/**
 * @param {LiveModel} model
 * @param {string} unit
 */
export function retryButton(model, unit) {
  const retry = () => perform("retry", model.name, { unit }, `Retrying the failed hook of ${unit}`);
  return model.mayWrite && button("Retry", retry, { icon: "retry", title: "Run the failed hook again now" });
}

/**
 * @param {LiveModel} model
 * @param {Explanation} explanation
 * @param {string} target
 */
function part(model, { subject, summary, details, stderr }, target) {
  const unit = model.feed.table("units").get(subject);
  const name = unit && subject !== target ? h("a", { href: addressOf(model.name, subject) }, subject) : subject;
  const lines = details.map((detail) => h("li", null, detail));
  return h(
    "article.why",
    { key: subject },
    stateIcon(unit ? stateOf(unit) : "unknown"),
    h("p", null, h("strong", null, name), " ", summary),
    unit?.workload.state === "error" && retryButton(model, subject),
    lines.length > 0 && h("ul", null, lines),
    stderr && h("pre.traceback", { tabindex: 0, "aria-label": "The end of the hook's stderr" }, stderr.trimEnd()),
  );
}

/** @param {string[]} lines */
function loop([title, ...details]) {
  const lines = details.map((detail) => h("li", null, detail.trim()));
  return h("article.why", null, stateIcon("blocked"), h("p", null, h("strong", null, title)), h("ul", null, lines));
}

/**
 * @param {LiveModel} model
 * @param {string} name
 */
function isWell(model, name) {
  const unit = model.feed.table("units").get(name);
  return unit !== undefined && stateOf(unit) === "active";
}
