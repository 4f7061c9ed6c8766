// What surrounds every view: the bar at the top, word of an outage, and the captions of `ctl demo`.

import { button, iconButton } from "./controls.js";
import { h } from "./dom.js";
import { problems, watch } from "./feeds.js";
import { naturally } from "./format.js";
import { icon } from "./icons.js";
import { address } from "./routes.js";
import { connection, send } from "./socket.js";
import { code, tag } from "./widgets.js";

/** @import {LiveModel} from "./model.js" */
/** @import {Route} from "./routes.js" */

export const TABS = ["topology", "units", "timeline", "debugger"];

let lastCaption = 0;

/**
 * @param {Route} route
 * @param {LiveModel | null} model
 */
export function topBar(route, model) {
  const session = watch("models").table("about").get("session");
  const isReader = model && watch("models").table("models").has(model.name) && !model.mayWrite;
  const isLive = !(connection.isLost || watch("models").problem || problems().some(({ kind }) => kind === "away"));
  return h(
    "header.top",
    null,
    h("a.brand", { href: "#/models", title: "All models" }, h("img", { src: "/icon.svg", alt: "" }), "charmwire"),
    model && [h("span.slash", { "aria-hidden": "true" }, "/"), switcher(route), tabs(route, model)],
    h(
      "div.session",
      null,
      isReader && tag("read only"),
      h("span.pulse", { class: [isLive ? "active" : "error"] }, isLive ? "Live" : "Offline"),
      session && h("span.user", null, `${session.user} on ${session.controller}`),
      iconButton("theme", "Switch between light and dark", switchTheme),
    ),
  );
}

/** @param {Route} route */
function switcher({ model, view }) {
  const names = [...new Set([model, ...watch("models").table("models").keys()])].sort(naturally);
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => {
    location.hash = address(target.value, TABS.includes(view) ? view : "");
  };
  const choices = names.map((name) => h("option", { key: name }, name));
  return h("select.switcher", { "aria-label": "Model", value: model, onchange }, choices);
}

/**
 * @param {Route} route
 * @param {LiveModel} model
 */
function tabs({ view }, model) {
  const isGone = model.feed.problem && model.feed.problem.kind !== "away";
  const paused = isGone ? 0 : model.feed.rows("units").filter((unit) => unit.agent.state === "paused").length;
  const current = TABS.includes(view) ? view : "topology";
  const links = TABS.map((name, index) =>
    h(
      "a",
      { href: address(model.name, name), "aria-current": name === current && "page", "aria-keyshortcuts": index + 1 },
      name.charAt(0).toUpperCase() + name.slice(1),
      name === "debugger" && paused > 0 && h("span.counter", { title: `${paused} paused` }, paused),
    ),
  );
  return h("nav.tabs", { "aria-label": "Views" }, links);
}

function switchTheme() {
  const chosen = document.documentElement.dataset.theme;
  const isDark = chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", isDark ? "light" : "dark");
  applyTheme();
}

export function applyTheme() {
  const theme = localStorage.getItem("theme");
  if (theme) document.documentElement.dataset.theme = theme;
}

/** @param {LiveModel | null} model */
export function banner(model) {
  /** @type {(tone: string, title: string, ...text: import("./dom.js").Child[]) => import("./dom.js").View} */
  const say = (tone, title, ...text) =>
    h("div.banner", { role: "alert", class: [tone] }, icon(tone), h("p", null, h("strong", null, title), " ", text));
  if (connection.isLost) {
    const advice = ["This is what it last sent. If it has ended, run ", code("ctl dashboard"), " for a new address."];
    return say("error", "The dashboard's server does not answer.", advice);
  }
  if (problems().some(({ kind }) => kind === "away")) {
    return say("blocked", "The controller is away.", "This is what it last said. The page catches up when it is back.");
  }
  const about = model?.feed.problem ? undefined : model?.feed.table("about").get("model");
  if (about?.state === "destroying") return say("waiting", "This model is being destroyed:", about.message);
  return about?.message && say("paused", `${about.message}.`);
}

/** A new caption also takes the page to the view that it is about. */
export function caption() {
  const shown = watch("story").table("about").get("caption");
  if (!shown) return null;
  if (shown.number !== lastCaption && shown.address) location.hash = shown.address;
  lastCaption = shown.number;
  return h(
    "aside.caption",
    { "aria-label": "The story" },
    h("span.counter", null, shown.number),
    h("div", { "aria-live": "polite" }, h("p", null, shown.text), shown.command && code(shown.command)),
    !shown.isLast && button("Next", () => send({ story: "next" }), { icon: "step" }),
  );
}
