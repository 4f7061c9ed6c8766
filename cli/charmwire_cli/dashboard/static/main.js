// Starts the page: chooses the view for the address, and draws it whenever anything changes.

import { notices } from "./controls.js";
import { draw, h } from "./dom.js";
import { startFeeds, subscribe, watch } from "./feeds.js";
import { LiveModel } from "./model.js";
import { redraw, startDrawing } from "./redraw.js";
import { address, currentRoute } from "./routes.js";
import { applyTheme, banner, caption, TABS, topBar } from "./shell.js";
import { timelineView } from "./timeline/view.js";
import { topologyView } from "./topology/view.js";
import { debuggerView } from "./views/debugger.js";
import { modelsView } from "./views/models.js";
import { relationView } from "./views/relation.js";
import { subjectView } from "./views/subject.js";
import { unitsView } from "./views/units.js";
import { empty, loaded } from "./widgets.js";

/** @import {Route} from "./routes.js" */

// For "2 min ago".
const TICK_MS = 10_000;

/**
 * @param {Route} route
 * @param {LiveModel} model
 */
function viewOf(route, model) {
  if (route.name && route.view === "relations") return relationView(model, route.name);
  if (route.name && (route.view === "units" || route.view === "applications")) return subjectView(model, route);
  if (route.view === "topology") return topologyView(model);
  if (route.view === "units") return unitsView(model);
  if (route.view === "timeline") return timelineView(model, route.query);
  if (route.view === "debugger") return debuggerView(model);
  return empty("unknown", "There is no such view", h("a", { href: address(model.name) }, "Go to the topology"));
}

function drawPage() {
  const route = currentRoute();
  const model = route.model ? new LiveModel(route.model) : null;
  const content = model ? loaded(model.feed, () => viewOf(route, model)) : modelsView();
  const toMain = () => document.querySelector("main")?.focus();
  draw(document.body, [
    h("button.button.skip", { type: "button", onclick: toMain }, "Skip to the content"),
    topBar(route, model),
    banner(model),
    h("main", { key: [route.model, route.view, route.name].join(" "), tabindex: -1 }, content),
    caption(),
    notices(),
  ]);
  const paused = watch("models").table("models").get(route.model)?.paused;
  const title = [model && (route.name || route.view), route.model || "Models", "charmwire"].filter(Boolean).join(" · ");
  document.title = paused ? `(${paused} paused) ${title}` : title;
  subscribe();
}

/** @param {KeyboardEvent} event */
function shortcut(event) {
  const isTyping = event.target instanceof Element && event.target.closest("input, select, textarea");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const { model } = currentRoute();
  const search = document.querySelector("input[type=search]");
  const tab = TABS[Number(event.key) - 1];
  if (event.key === "/" && search instanceof HTMLElement) search.focus();
  else if (event.key === "m") location.hash = "#/models";
  else if (tab && model) location.hash = address(model, tab);
  else return;
  event.preventDefault();
}

applyTheme();
startFeeds();
startDrawing(drawPage);
addEventListener("hashchange", () => {
  drawPage();
  // The link that was followed may have gone with its view. The keyboard then starts at the new one.
  if (document.activeElement === document.body) document.querySelector("main")?.focus({ preventScroll: true });
});
addEventListener("keydown", shortcut);
document.addEventListener("visibilitychange", drawPage);
setInterval(redraw, TICK_MS);
