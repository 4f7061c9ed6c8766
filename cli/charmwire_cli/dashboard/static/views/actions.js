// A charm's actions, as forms made from their schemas, and the results of those that were run from here.

import { button, form, perform } from "../controls.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { applicationOf, naturally } from "../format.js";
import { icon } from "../icons.js";
import { stateBadge } from "../states.js";
import { age, binding, card, empty, jsonTree, loaded, tag } from "../widgets.js";

/** @import {LiveModel} from "../model.js" */
/** @import {Action, Field, Task} from "../types.js" */

/**
 * @param {LiveModel} model
 * @param {string} target A unit or an application.
 */
export function actionsTab(model, target) {
  const feed = watch("charm", model.name, applicationOf(target));
  return loaded(feed, () => {
    const actions = feed.rows("actions").sort((a, b) => naturally(a.name, b.name));
    if (!actions.length) return h("div.card", null, empty("unknown", "No actions", "This charm declares none."));
    const all = model.unitsOf(applicationOf(target)).toSorted((a, b) => Number(b.leader) - Number(a.leader));
    const wanted = all.filter((unit) => (!target.includes("/") || unit.name === target) && model.mayReach(unit));
    const units = wanted.map(({ name }) => name);
    const forms = actions.map((action) => actionForm(model, target, action, units, actions.length <= 2));
    const list = card("Actions", null, forms);
    return units.length ? h("div.columns.even", null, list, results(model, target)) : list;
  });
}

/**
 * @param {LiveModel} model
 * @param {string} target
 * @param {Action} action
 * @param {string[]} units Those that it may be run on, the leader first.
 * @param {boolean} isOpen
 */
function actionForm(model, target, { name, description, fields }, units, isOpen) {
  const run = (/** @type {Record<string, string>} */ values) => {
    const given = Object.fromEntries(fields.map((each, index) => [each.name, values[index]]));
    perform("run_action", model.name, { unit: values.unit, action: name, fields: given });
  };
  // A unit that was chosen stays so, even if it goes: the action must not run on another by surprise.
  const key = `action ${model.uuid} ${name} ${target}`;
  const chosen = binding(key, units[0]);
  const choices = [...new Set([...units, chosen.value])]
    .sort(naturally)
    .map((unit) => h("option", { key: unit }, unit));
  const footer = h(
    "footer",
    null,
    h("select", { name: "unit", "aria-label": `Unit for ${name}`, ...chosen }, choices),
    h("button.button.primary", { type: "submit" }, icon("running"), `Run ${name}`),
  );
  return h(
    "details.action",
    { key: name, open: isOpen },
    h("summary", null, h("strong.mono", null, name), h("span.description", null, description)),
    form(
      "form",
      run,
      fields.map((each, index) => field(each, String(index), units.length > 0)),
      units.length > 0 && footer,
    ),
  );
}

/**
 * @param {Field} parameter
 * @param {string} inputName
 * @param {boolean} isEditable
 */
function field({ name, type, description, default: fallback, required, choices }, inputName, isEditable) {
  const props = { name: inputName, required: required && fallback === null, "aria-label": name };
  const example = type === "array" || type === "object" ? "JSON" : "";
  const first = h("option", { value: "" }, fallback === null ? "" : `${fallback} (default)`);
  // An input would drop the line ends of what is pasted into it, such as a certificate's.
  const box = type === "integer" || type === "number" ? "input.mono" : "textarea.mono";
  const input = choices.length
    ? h("select", props, first, choices.map(option))
    : h(box, { ...props, rows: 1, placeholder: fallback ?? example, spellcheck: "false" });
  return h(
    "label.field",
    { key: name },
    h("p", null, h("strong.mono", null, name), h("span.muted", null, type), props.required && tag("required")),
    isEditable && input,
    description && h("p.hint", null, description),
  );
}

/** @param {string} value */
function option(value) {
  return h("option", { value }, value);
}

/**
 * @param {LiveModel} model
 * @param {string} target
 */
function results(model, target) {
  const tasks = watch("tasks", model.name)
    .rows("tasks")
    .filter(({ unit }) => unit === target || applicationOf(unit) === target)
    .sort((a, b) => b.id - a.id);
  const none = empty("running", "Nothing has been run", "The results of actions that you run from here appear here.");
  return card("Results", null, tasks.length ? tasks.map((task) => result(model, task)) : none);
}

/**
 * @param {LiveModel} model
 * @param {Task} task
 */
function result(model, task) {
  const isOpen = task.state === "pending" || task.state === "running";
  return h(
    "article.task",
    { key: task.id },
    h(
      "header",
      null,
      stateBadge(task.state),
      h("p.grow", null, h("strong.mono", null, task.action), ` on ${task.unit}`),
      h("span.muted", null, `task ${task.id}, `, age(task.enqueued)),
      isOpen && button("Cancel", () => perform("cancel_task", model.name, { id: task.id })),
    ),
    task.message && h("p", null, task.message),
    task.results &&
      h(
        "div.results",
        null,
        task.results.children?.map((child) => jsonTree(child, 1)),
      ),
    (task.log.length > 0 || task.output) && h("pre.output", null, [...task.log, task.output].join("\n").trimEnd()),
  );
}
