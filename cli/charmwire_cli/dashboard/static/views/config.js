// An application's options, and changing them by way of a preview.

import { button, form, iconButton, perform } from "../controls.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { count, matches, naturally } from "../format.js";
import { redraw } from "../redraw.js";
import { card, code, diff, empty, loaded, searchBox, tag, typed } from "../widgets.js";

/** @import {LiveModel} from "../model.js" */
/** @import {Change, Option} from "../types.js" */
/**
 * @typedef {object} Draft
 * @property {Map<string, string | null>} edits An edit to null is a reset.
 * @property {Change[] | null} preview
 * @property {string} basis The options that the preview starts from.
 */

/** @type {Map<string, Draft>} */
const drafts = new Map();

/**
 * @param {LiveModel} model
 * @param {string} application
 */
export function configTab(model, application) {
  const feed = watch("charm", model.name, application);
  const key = `config ${model.uuid} ${application}`;
  const draft = drafts.get(key) ?? { edits: new Map(), preview: null, basis: "" };
  drafts.set(key, draft);
  const basis = () => JSON.stringify([...draft.edits.keys()].map((name) => feed.table("options").get(name)));
  if (draft.basis !== basis()) draft.preview = null;
  const preview = async () => {
    const edits = Object.fromEntries(draft.edits);
    draft.basis = basis();
    const reply = await perform("preview_config", model.name, { application, edits });
    const isSame = JSON.stringify(edits) === JSON.stringify(Object.fromEntries(draft.edits));
    draft.preview = (isSame && reply?.changes) || null;
  };
  return loaded(feed, () => {
    const all = feed.rows("options").sort((a, b) => naturally(a.name, b.name));
    if (!all.length) return h("div.card", null, empty("unknown", "No options", "This charm declares none."));
    const found = all.filter((option) => matches(typed(key), option.name, option.description));
    const mayEdit = model.mayWrite && model.unitsOf(application).every((unit) => model.mayReach(unit));
    const rows = found.map((option) => row(option, mayEdit ? draft : null));
    return form(
      "form.stack",
      preview,
      card(`Options of ${application}`, searchBox(key, "Filter options"), rows),
      mayEdit && draft.edits.size > 0 && footer(model, application, draft),
    );
  });
}

/**
 * @param {Option} option
 * @param {Draft | null} draft
 */
function row(option, draft) {
  const { name, type, description } = option;
  const fallback = option.default === null ? "No default" : ["Default: ", code(option.default || '""')];
  const value = option.value === null ? h("span.muted", null, "unset") : h("pre", null, option.value || '""');
  const mark = draft?.edits.has(name) ? tag("edited", "accent") : option.isSet && tag("set");
  return h(
    "div.option",
    { key: name },
    h(
      "div",
      null,
      h("p", null, h("strong.mono", null, name), h("span.muted", null, type), mark),
      description && h("p.description", null, description),
    ),
    h("div", null, draft ? editor(option, draft) : value, h("p.hint", null, fallback)),
  );
}

/**
 * @param {Option} option
 * @param {Draft} draft
 */
function editor(option, draft) {
  const { name } = option;
  const edit = (/** @type {string | null} */ text) => {
    if (text === null ? !option.isSet : text === (option.value ?? "")) draft.edits.delete(name);
    else draft.edits.set(name, text);
    draft.preview = null;
    redraw();
  };
  const edited = draft.edits.get(name);
  const value = (edited === undefined ? option.value : (edited ?? option.default)) ?? "";
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) => edit(target.value);
  const props = { "aria-label": name, value, oninput, spellcheck: "false" };
  const choices = [!value && h("option", { disabled: true }), h("option", null, "true"), h("option", null, "false")];
  // An input would drop the line ends of what is pasted into it, such as a certificate's.
  const rows = Math.min(value.split("\n").length, 8);
  const field =
    option.type === "boolean"
      ? h("select", props, choices)
      : h(option.type === "string" ? "textarea.mono" : "input.mono", { ...props, rows });
  const canReset = edited === undefined ? option.isSet : edited !== null;
  return h("div.editor", null, field, canReset && iconButton("retry", `Reset ${name}`, () => edit(null)));
}

/**
 * @param {LiveModel} model
 * @param {string} application
 * @param {Draft} draft
 */
function footer(model, application, draft) {
  const discard = () => {
    draft.edits.clear();
    draft.preview = null;
    redraw();
  };
  const apply = async () => {
    const edits = Object.fromEntries(draft.edits);
    if (await perform("configure", model.name, { application, edits }, `Changed the config of ${application}`))
      discard();
  };
  const units = count(model.unitsOf(application).length, "unit");
  const effect = draft.preview?.length ? `${units} will run config-changed.` : "The charm will see no difference.";
  return h(
    "div.card.draft",
    null,
    draft.preview && diff(draft.preview),
    h(
      "footer",
      null,
      h("p.grow", null, draft.preview ? effect : `${count(draft.edits.size, "option")} edited`),
      button("Discard", discard),
      draft.preview
        ? button("Apply", apply, { isPrimary: true })
        : h("button.button.primary", { type: "submit" }, "Preview"),
    ),
  );
}
