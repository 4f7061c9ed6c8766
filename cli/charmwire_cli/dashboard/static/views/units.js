// Units as a table: a whole model's, or one application's.

import { h } from "../dom.js";
import { count, matches } from "../format.js";
import { icon } from "../icons.js";
import { addressOf } from "../routes.js";
import { messageOf, stateBadge, stateOf } from "../states.js";
import { age, code, empty, firstOf, searchBox, tag, typed } from "../widgets.js";

/** @import {LiveModel} from "../model.js" */
/** @import {Unit} from "../types.js" */

/** @param {LiveModel} model */
export function unitsView(model) {
  const all = model.applications().flatMap(({ name }) => model.unitsOf(name));
  if (!all.length) return empty("link", "No units yet", "They appear here after ", code("ctl deploy"), ".");
  const key = `units ${model.name}`;
  const found = all.filter((u) => matches(typed(key), u.name, stateOf(u), messageOf(u), u.agent.state, u.address));
  const machines = new Set(all.map((unit) => unit.machine)).size;
  const summary = `${count(all.length, "unit")} on ${count(machines, "machine")}`;
  return h(
    "div.page",
    null,
    h(
      "header.heading",
      null,
      h("div", null, h("h1", null, "Units"), h("p", null, summary)),
      searchBox(key, "Filter by name or status"),
    ),
    h("div.card", null, found.length ? unitTable(model, key, found) : empty("search", "No unit matches")),
  );
}

/**
 * @param {LiveModel} model
 * @param {string} key
 * @param {Unit[]} units
 */
export function unitTable(model, key, units) {
  const [shown, more] = firstOf(key, units, 100);
  const titles = ["Unit", "Status", "Message", "Agent", "Machine", "Address", "Since"];
  const head = titles.map((title) => h("th", { scope: "col", class: [title.toLowerCase()] }, title));
  const rows = shown.map((unit) => row(model, unit));
  return [h("table.units", null, h("thead", null, h("tr", null, head)), h("tbody", null, rows)), more];
}

/**
 * @param {LiveModel} model
 * @param {Unit} unit
 */
function row(model, unit) {
  return h(
    "tr",
    { key: unit.name },
    h(
      "td.unit",
      null,
      h("a", { href: addressOf(model.name, unit.name) }, unit.name),
      unit.leader && h("span.leader", { title: "Leader", role: "img" }, icon("leader")),
      unit.dying && tag("dying"),
    ),
    h("td.status", null, stateBadge(stateOf(unit))),
    h("td.message", null, messageOf(unit)),
    h("td.agent.muted", { title: unit.agent.message }, unit.agent.state),
    h("td.machine.muted", null, unit.machine),
    h("td.address.muted", { title: unit.ports.join(", ") }, unit.address),
    h("td.since.muted", null, age(stateOf(unit) === unit.agent.state ? unit.agent.since : unit.workload.since)),
  );
}
