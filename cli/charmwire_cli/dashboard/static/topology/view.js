// The topology: the graph on a canvas that can be searched, panned and zoomed.

import { iconButton, perform } from "../controls.js";
import { h } from "../dom.js";
import { count, matches } from "../format.js";
import { gestures, panningKeys } from "../gestures.js";
import { measuring } from "../redraw.js";
import { code, empty, searchBox, typed } from "../widgets.js";
import { Camera } from "./camera.js";
import { boxAround, Geometry, NODE } from "./geometry.js";
import { edge, node } from "./graph.js";
import { sidebar } from "./sidebar.js";
import { showWrites } from "./writes.js";

/** @import {LiveModel} from "../model.js" */
/** @import {Application} from "../types.js" */
/** @import {Point} from "./geometry.js" */

// Below this scale only names can be read, so only they are shown.
const FAR_BELOW = 0.5;

/** @type {Map<string, Camera>} */
const cameras = new Map();

/** @param {LiveModel} model */
export function topologyView(model) {
  const camera = cameras.get(model.name) ?? new Camera();
  cameras.set(model.name, camera);
  const advice = [
    "Applications appear here as they are deployed",
    model.mayWrite ? [", with ", code("ctl deploy")] : "",
    ".",
  ];
  const stage = model.feed.table("cells").size ? canvas(model, camera) : empty("link", "This model is empty", advice);
  return h(
    "div.split",
    null,
    h("div.stage", { ref: measuring(camera.size) }, camera.size.width > 0 && stage),
    sidebar(model),
  );
}

/**
 * @param {LiveModel} model
 * @param {Camera} camera
 */
function canvas(model, camera) {
  const cells = model.feed.table("cells");
  camera.orient((isUpright) => new Geometry(cells, isUpright).bounds([]));
  const geometry = new Geometry(cells, camera.isUpright);
  const channels = model.feed.table("channels");
  const relations = model.feed.rows("relations").filter(({ id }) => channels.has(String(id)));
  relations.sort((a, b) => a.id - b.id);
  const routes = geometry.routes(relations, channels);
  camera.follow(geometry.bounds(routes.values()));

  const key = `topology ${model.name}`;
  const applications = model.applications();
  const found = new Set(applications.filter((each) => isFound(model, each, typed(key))).map(({ name }) => name));
  /** @type {(isDimmed: boolean, at: Point) => {isDimmed: boolean, onfocus: (event: {target: Element}) => void}} */
  const look = (isDimmed, at) => ({
    isDimmed,
    onfocus: ({ target }) => target.matches(":focus-visible") && camera.reveal(boxAround(at, NODE), FAR_BELOW + 0.2),
  });
  const nodes = applications.map((each) => {
    const centre = geometry.centre(each.name);
    return node(model, each, centre, look(!found.has(each.name), centre));
  });
  const edges = relations.flatMap((relation) => {
    const route = routes.get(relation.id);
    const isDimmed = !relation.ends.some((end) => found.has(end.application));
    return route ? edge(model, relation, route, look(isDimmed, route.label)) : [];
  });
  const world = h(
    "div.world",
    {
      class: [camera.isGliding && "gliding", camera.scale < FAR_BELOW && "far"],
      style: { transform: `translate(${camera.x}px, ${camera.y}px) scale(${camera.scale})` },
    },
    h(
      "svg.edges",
      { "aria-hidden": "true" },
      edges.map(({ line }) => line),
    ),
    nodes,
    edges.map(({ label }) => label),
    h("div.writes", { "aria-hidden": "true", ref: (/** @type {Element} */ layer) => showWrites(layer, model, routes) }),
  );
  return [searchTools(key, found.size), viewport(camera, world), zoomTools(model, camera)];
}

/**
 * @param {LiveModel} model
 * @param {Application} application
 * @param {string} search
 */
function isFound(model, application, search) {
  if (!search) return true;
  const { name, origin, kind } = application;
  const { state, message } = model.statusOf(application);
  const units = model.unitsOf(name).flatMap((unit) => [unit.name, unit.address]);
  return matches(search, name, origin, kind, state, message, units.join(" "));
}

/**
 * @param {Camera} camera
 * @param {import("../dom.js").View} world
 */
function viewport(camera, world) {
  const onwheel = (/** @type {WheelEvent & {currentTarget: Element}} */ event) => {
    event.preventDefault();
    const { left, top } = event.currentTarget.getBoundingClientRect();
    const factor = Math.exp(-Math.max(-40, Math.min(40, event.deltaY)) / 160);
    if (event.ctrlKey || event.metaKey) camera.zoom(factor, event.clientX - left, event.clientY - top);
    else camera.pan(-event.deltaX, -event.deltaY);
  };
  return h(
    "div.viewport",
    {
      tabindex: 0,
      role: "group",
      "aria-label": "Topology. The arrow keys pan, plus and minus zoom, and zero fits it.",
      ...gestures(camera.pan, camera.zoom),
      onkeydown: panningKeys(camera.pan, camera.zoom, () => camera.fit()),
      onwheel,
    },
    world,
  );
}

/**
 * @param {string} key
 * @param {number} found
 */
function searchTools(key, found) {
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    const first = document.querySelector(".node:not(.dimmed)");
    if (event.key !== "Enter" || !(first instanceof HTMLElement)) return;
    event.preventDefault();
    first.focus();
  };
  return h(
    "div.tools.over.first",
    null,
    searchBox(key, "Find an application", { onkeydown }),
    h("span.muted", { role: "status" }, typed(key) && `${count(found, "application")} found`),
  );
}

/**
 * @param {LiveModel} model
 * @param {Camera} camera
 */
function zoomTools(model, camera) {
  const rearrange = async () => {
    await perform("rearrange", model.name, {});
    setTimeout(() => camera.fit(), 100);
  };
  return h(
    "div.tools.over.last",
    null,
    h(
      "div.joined-buttons",
      null,
      iconButton("minus", "Zoom out", () => camera.zoom(1 / 1.4)),
      iconButton("plus", "Zoom in", () => camera.zoom(1.4)),
      iconButton("fit", "Fit in view", () => camera.fit()),
    ),
    iconButton("arrange", "Lay out afresh", rearrange),
  );
}
