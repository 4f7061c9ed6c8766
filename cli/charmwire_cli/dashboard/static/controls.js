// Buttons and forms that change something, and the notices that say how it went.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { redraw } from "./redraw.js";
import { call } from "./socket.js";

/** @import {Child} from "./dom.js" */

const NOTICE_MS = 5000;

/** @type {Set<{key: number, text: string, isError: boolean}>} */
const shown = new Set();
/** @type {Set<string>} */
const underWay = new Set();
let lastKey = 0;

/**
 * An error stays until it is dismissed, or something else is tried.
 * @param {string} text
 */
function notify(text, isError = false) {
  const notice = { key: ++lastKey, text: text.charAt(0).toUpperCase() + text.slice(1), isError };
  if (/^\S+\/\d/.test(text)) notice.text = text;
  shown.add(notice);
  if (!isError) setTimeout(() => shown.delete(notice) && redraw(), NOTICE_MS);
}

/**
 * A second click does nothing while the first is under way.
 * @param {string} control
 * @param {string} model
 * @param {object} parameters
 * @param {string} done What to say when it has worked, if the controller says nothing.
 * @returns {Promise<any>} The reply, or undefined if there was none.
 */
export async function perform(control, model, parameters, done = "") {
  const key = JSON.stringify([control, model, parameters]);
  if (underWay.has(key)) return undefined;
  underWay.add(key);
  shown.clear();
  try {
    const reply = await call(control, model, parameters);
    for (const note of reply.notes?.length ? reply.notes : [done].filter(Boolean)) notify(note);
    return reply;
  } catch (error) {
    notify(error instanceof Error ? error.message : String(error), true);
    return undefined;
  } finally {
    underWay.delete(key);
    redraw();
  }
}

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {{icon?: string, title?: string, isPrimary?: boolean}} [look]
 */
export function button(label, onclick, { icon: name, title, isPrimary } = {}) {
  return h(
    "button.button",
    { type: "button", onclick, title, class: [isPrimary && "primary"] },
    name && icon(name),
    label,
  );
}

/**
 * @param {string} name An icon's.
 * @param {string} label
 * @param {() => unknown} onclick
 */
export function iconButton(name, label, onclick) {
  return h("button.button.square", { type: "button", onclick, title: label, "aria-label": label }, icon(name));
}

/**
 * @param {string} selector
 * @param {(values: Record<string, string>) => unknown} submit
 * @param {...Child} children
 */
export function form(selector, submit, ...children) {
  const onsubmit = (/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) => {
    event.preventDefault();
    submit(Object.fromEntries([...new FormData(event.target)].map(([name, value]) => [name, String(value)])));
  };
  return h(selector, { onsubmit, autocomplete: "off" }, children);
}

export function notices() {
  const each = [...shown].map((notice) =>
    h(
      "div.notice",
      { key: notice.key, class: [notice.isError ? "error" : "active"] },
      icon(notice.isError ? "error" : "active"),
      h("span", null, notice.text),
      iconButton("close", "Dismiss", () => shown.delete(notice) && redraw()),
    ),
  );
  return h("div.notices", { role: "status" }, each);
}
