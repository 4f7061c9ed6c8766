// The topology's applications and relations, as elements.

import { h } from "../dom.js";
import { count } from "../format.js";
import { icon } from "../icons.js";
import { relationName, shortName } from "../model.js";
import { redraw } from "../redraw.js";
import { address, addressOf } from "../routes.js";
import { stateBar, stateIcon, stateOf, toneOf } from "../states.js";
import { NODE } from "./geometry.js";
import { isLit } from "./writes.js";

/** @import {LiveModel} from "../model.js" */
/** @import {Application, Relation} from "../types.js" */
/** @import {Point, Route} from "./geometry.js" */

/** @type {Record<string, string>} */
const KINDS = { subordinate: "subordinate", saas: "remote", consumer: "consumer" };

// The application under the pointer or with the focus. Its relations stand out, so that they can be followed.
let traced = "";

/** @param {string} name */
function trace(name) {
  traced = name;
  redraw();
}

/**
 * @param {LiveModel} model
 * @param {Application} application
 * @param {Point} centre
 * @param {{isDimmed: boolean, onfocus: (event: any) => void}} look
 */
export function node(model, application, { x, y }, { isDimmed, onfocus }) {
  const { name, kind, origin } = application;
  const { state, message } = model.statusOf(application);
  const units = model.unitsOf(name);
  const isRemote = kind === "saas" || kind === "consumer";
  const counts = [...Map.groupBy(units, stateOf)].map(
    ([each, list]) => /** @type {[string, number]} */ ([each, list.length]),
  );
  const working = units.find(({ agent }) => agent.state === "executing")?.agent.message;
  const [offer] = model.offersOf(name);
  const size = [
    application.dying && "dying",
    KINDS[kind],
    isRemote ? origin : count(units.length, "unit"),
    offer && "offered",
  ];

  return h(
    "a.node",
    {
      key: name,
      href: addressOf(model.name, name),
      class: [kind, toneOf(state), isDimmed && "dimmed"],
      style: { translate: `${x - NODE.width / 2}px ${y - NODE.height / 2}px` },
      title: [name, `${state}${message && `: ${message}`}`, origin].join("\n"),
      "data-name": name,
      onfocus: (/** @type {FocusEvent} */ event) => {
        trace(name);
        onfocus(event);
      },
      onblur: () => trace(""),
      onpointerenter: () => trace(name),
      onpointerleave: () => trace(""),
      onclick: () => trace(""),
    },

    h("p.node-name", null, stateIcon(state), h("strong", null, shortName(name)), offer && icon("offer")),
    h(
      "p.node-status",
      null,
      h("b", null, state),
      message.startsWith(`${state} `) ? message.slice(state.length) : message && ` ${message}`,
    ),
    h(
      "p.node-units",
      null,
      h("span", { class: [working && "working"] }, working ?? size.filter(Boolean).join(" · ")),
      units.length > 1 && stateBar(counts),
    ),
  );
}

/**
 * A relation's line, and its label, which goes in another layer.
 * @param {LiveModel} model
 * @param {Relation} relation
 * @param {Route} route
 * @param {{isDimmed: boolean, onfocus: (event: any) => void}} look
 */
export function edge(model, relation, { line, arrow, label }, { isDimmed, onfocus }) {
  const { id, ends } = relation;
  const [tie] = model.withdrawnFrom(relation);
  const state = tie ? "withdrawn" : relation.status;
  const isPlain = state === "joined" || state === "joining";
  const classes = [
    isPlain ? state : ["troubled", toneOf(state)],
    relation.containerScope && "container",
    ends.length === 1 && "peer",
    (isLit(model, id) || ends.some((end) => end.application === traced)) && "lit",
    isDimmed && "dimmed",
  ].flat();
  const words = ends.length === 1 ? "peers" : ends[1].endpoint;
  const href = address(model.name, "relations", id);
  const about = tie ? `${tie.unit} has withdrawn ${tie.keys.join(", ")}: ${tie.reason}` : relation.status;
  const onclick = () => location.assign(href);
  return {
    line: h(
      "g.edge",
      { key: id, class: classes, onclick },
      h("path.reach", { d: line }),
      h("path.line", { d: line }),
      arrow && h("path.arrow", { d: arrow }),
    ),
    label: h(
      "a.edge-label",
      {
        key: id,
        href,
        class: classes,
        style: { left: `${Math.round(label.x)}px`, top: `${Math.round(label.y)}px` },
        title: `${relationName(relation)}\n${about}`,
        "aria-label": `${relationName(relation)}, ${about}`,
        onfocus,
      },
      !isPlain && icon(toneOf(state)),
      h("span", null, isPlain ? words : state),
    ),
  };
}
