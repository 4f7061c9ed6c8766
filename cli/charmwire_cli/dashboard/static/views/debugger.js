// The debugger: an inbox of paused and failed units, and the breakpoints.

import { form, iconButton, perform } from "../controls.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { applicationOf, count, naturally } from "../format.js";
import { icon } from "../icons.js";
import { addressOf } from "../routes.js";
import { stateIcon } from "../states.js";
import { binding, card, code, empty, firstOf, loaded, tag, typed } from "../widgets.js";
import { pauseCard } from "./pauses.js";
import { retryButton } from "./why.js";

/** @import {LiveModel} from "../model.js" */
/** @import {Gate, Unit} from "../types.js" */

/** @type {Record<string, string>} */
const MOMENTS = {
  before: "Before the hook runs",
  after: "After it, holding its writes",
  "on-error": "If it fails",
};
/** @type {Record<string, string>} */
const KINDS = { rollout: "rolling refresh", restore: "hold after a restore" };

/** @param {LiveModel} model */
export function debuggerView(model) {
  const feed = watch("gates", model.name);
  return loaded(feed, () => {
    const gates = feed.rows("gates").sort((a, b) => a.id - b.id);
    const all = feed.rows("pauses").sort((a, b) => a.since - b.since || naturally(a.unit, b.unit));
    const [pauses, more] = firstOf(`pauses ${model.name}`, all, 20);
    const failed = model.feed.rows("units").filter((unit) => unit.workload.state === "error");
    const summary = `${count(all.length, "unit")} paused, ${count(gates.length, "breakpoint")}`;
    const advice = "A unit that reaches a breakpoint waits here, with the writes that it has yet to publish.";
    const none = h("p.body.muted", null, "There are none, so every hook runs when it is due.");
    return h(
      "div.page",
      null,
      h("header.heading", null, h("div", null, h("h1", null, "Debugger"), h("p", null, summary))),
      h(
        "div.columns",
        null,
        h(
          "div.stack",
          null,
          pauses.map((pause) => pauseCard(model, pause)),
          more,
          !all.length && h("div.card", null, empty("paused", "Nothing is paused", advice)),
          failed.length > 0 && failures(model, failed),
        ),
        h(
          "div.stack",
          null,
          card("Breakpoints", null, gates.length ? gates.map((gate) => gateRow(model, gate)) : none),
          model.mayWrite && card("New breakpoint", null, breakpointForm(model)),
        ),
      ),
    );
  });
}

/**
 * @param {LiveModel} model
 * @param {Unit[]} units
 */
function failures(model, units) {
  const ordered = units.toSorted((a, b) => naturally(a.name, b.name));
  const [shown, more] = firstOf(`failures ${model.name}`, ordered, 20);
  const rows = shown.map(({ name, workload }) => {
    const link = h("strong", null, h("a", { href: addressOf(model.name, name) }, name));
    const text = h("p.grow", null, link, " ", workload.message);
    return h("div.row", { key: name }, stateIcon("error"), text, retryButton(model, name));
  });
  return card("Failed hooks", null, rows, more);
}

/**
 * @param {LiveModel} model
 * @param {Gate} gate
 */
function gateRow(model, { id, kind, target, hook, when, once, author }) {
  const remove = () => perform("remove_breakpoint", model.name, { id }, `Removed breakpoint ${id}`);
  return h(
    "div.row",
    { key: id },
    h("span.muted", null, id),
    h(
      "div.grow",
      null,
      h("p", null, h("strong", null, target), ` ${when.replace("-", " ")} `, code(hook), " ", once && tag("once")),
      h("p.hint", null, KINDS[kind] ?? `set by ${author}`),
    ),
    model.mayWrite && kind === "breakpoint" && iconButton("close", `Remove breakpoint ${id}`, remove),
  );
}

/** @param {LiveModel} model */
function breakpointForm(model) {
  const key = `breakpoint ${model.name}`;
  const local = model.applications().filter(({ kind }) => kind === "principal" || kind === "subordinate");
  const chosen = local.find(({ name }) => name === applicationOf(typed(key)))?.name;
  const hooks = (chosen && watch("charm", model.name, chosen).table("about").get("charm")?.hooks) || [];
  /** @type {(id: string, values: string[]) => import("../dom.js").View} */
  const list = (id, values) =>
    h(
      "datalist",
      { id },
      values.map((value) => h("option", { value })),
    );
  const add = (/** @type {Record<string, string>} */ { target, hook, when, once }) =>
    perform("add_breakpoint", model.name, { target: target.trim(), hook: hook.trim(), when, once: Boolean(once) });
  const moments = Object.entries(MOMENTS).map(([value, text]) => h("option", { value }, text));
  const text = { required: true, spellcheck: "false", autocapitalize: "none" };
  const target = h("input", { ...text, name: "target", list: "targets", placeholder: "a name, or *", ...binding(key) });
  const hook = h("input", { ...text, name: "hook", list: "hooks", placeholder: "install, or *-changed" });
  return form(
    "form.fields",
    add,
    h("label.field", null, h("p", null, "Application or unit"), target),
    h("label.field", null, h("p", null, "Hook"), hook),
    h("label.field", null, h("p", null, "Pause"), h("select", { name: "when" }, moments)),
    list("targets", [...local.map(({ name }) => name), ...model.unitsOf(chosen ?? "").map(({ name }) => name)]),
    list("hooks", hooks),
    h(
      "footer",
      null,
      h("label.check.grow", null, h("input", { type: "checkbox", name: "once" }), "Only once"),
      h("button.button", { type: "submit" }, icon("plus"), "Set breakpoint"),
    ),
  );
}
