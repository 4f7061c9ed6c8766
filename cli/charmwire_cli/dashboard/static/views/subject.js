// The page of a unit or an application: its heading, its tabs, and its overview.

import { button, perform } from "../controls.js";
import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { applicationOf, count } from "../format.js";
import { icon } from "../icons.js";
import { relationName, shortName } from "../model.js";
import { address, addressOf } from "../routes.js";
import { messageOf, stateBadge, stateIcon, stateOf } from "../states.js";
import { card, code, empty, facts, tag } from "../widgets.js";
import { actionsTab } from "./actions.js";
import { configTab } from "./config.js";
import { logTab } from "./log.js";
import { pauseCard } from "./pauses.js";
import { unitTable } from "./units.js";
import { whyCard } from "./why.js";

/** @import {LiveModel} from "../model.js" */
/** @import {Route} from "../routes.js" */
/** @import {Application, Unit} from "../types.js" */

const TABS = { "": "Overview", config: "Config", log: "Log", actions: "Actions" };

/**
 * @param {LiveModel} model
 * @param {Route} route
 */
export function subjectView(model, { name, tab }) {
  const application = model.feed.table("nodes").get(applicationOf(name));
  const unit = model.feed.table("units").get(name);
  if (!application || (name.includes("/") && !unit)) {
    const back = h("a", { href: address(model.name) }, "Go to the topology");
    return empty("unknown", `${name} is not in this model`, "It may have been removed. ", back);
  }
  const isRemote = application.kind === "saas" || application.kind === "consumer";
  const links = Object.entries(TABS).map(([each, title]) =>
    h("a", { href: addressOf(model.name, name, each), "aria-current": each === tab && "page" }, title),
  );
  const content = () => {
    if (isRemote) return remoteOverview(model, application);
    if (tab === "config") return configTab(model, application.name);
    if (tab === "log") return logTab(model, name);
    if (tab === "actions") return actionsTab(model, name);
    return overview(model, application, unit);
  };
  return h(
    "div.page",
    null,
    heading(model, application, unit),
    !isRemote && h("nav.tabs.underlined", { "aria-label": name }, links),
    h("div.stack", { key: tab }, content()),
  );
}

/**
 * @param {LiveModel} model
 * @param {Application} application
 * @param {Unit | undefined} unit
 */
function heading(model, application, unit) {
  const { state, message } = unit ? { state: stateOf(unit), message: messageOf(unit) } : model.statusOf(application);
  const trail = [
    h("a", { href: address(model.name, unit ? "units" : "") }, unit ? "Units" : "Topology"),
    unit && [" / ", h("a", { href: addressOf(model.name, application.name) }, application.name)],
  ];
  const tags = [
    unit?.leader && tag("leader"),
    application.kind === "subordinate" && tag("subordinate"),
    application.exposed && tag("exposed"),
    (unit ?? application).dying && tag("dying"),
  ];
  const wake = () => perform("wake", model.name, { unit: unit?.name }, `Woke ${unit?.name}`);
  return h(
    "header.heading",
    null,
    h(
      "div",
      null,
      h("p.trail", null, trail),
      h("h1", null, h("span", null, unit?.name ?? shortName(application.name)), tags),
      h("p.standing", null, stateBadge(state), h("span", null, message)),
    ),
    unit && model.mayWrite && button("Wake", wake, { icon: "wake", title: "Run its update-status hook now" }),
  );
}

/**
 * @param {LiveModel} model
 * @param {Application} application
 * @param {Unit | undefined} unit
 */
function overview(model, application, unit) {
  const units = unit ? [unit] : model.unitsOf(application.name);
  const paused = units.filter(({ agent }) => agent.state === "paused").slice(0, 3);
  const pauses = paused.flatMap(({ name }) => watch("gates", model.name).table("pauses").get(name) ?? []);
  const principal = unit?.principal && h("a", { href: addressOf(model.name, unit.principal) }, unit.principal);
  const offers = model.offersOf(application.name).map(({ url, connected }) => {
    return h("p", null, code(url), ` ${count(connected, "connection")}`);
  });
  const details = facts([
    ["Charm", application.origin],
    ["Summary", watch("charm", model.name, application.name).table("about").get("charm")?.summary],
    ["Workload", application.version],
    ["Agent", unit && [unit.agent.state, unit.agent.message].filter(Boolean).join(": ")],
    ["Machine", unit?.machine],
    ["Address", unit?.address],
    ["Ports", unit?.ports.join(", ")],
    ["Principal", principal],
    ["Offered as", offers.length > 0 && offers],
  ]);
  return [
    h(
      "div.columns",
      null,
      h(
        "div.stack",
        null,
        pauses.map((pause) => pauseCard(model, pause)),
        whyCard(model, unit?.name ?? application.name),
      ),
      h("div.stack", null, card("Details", null, details), relationsCard(model, application.name)),
    ),
    !unit && units.length > 0 && card("Units", null, unitTable(model, `units ${application.name}`, units)),
  ];
}

/**
 * @param {LiveModel} model
 * @param {Application} application
 */
function remoteOverview(model, { name, kind, origin }) {
  const text =
    kind === "saas"
      ? ["It stands for the offer ", code(origin), ". Its units, config and log are in that model."]
      : `It stands for an application of another model, which consumes this model's ${origin}.`;
  return h("div.columns", null, card("Another model", null, h("p.body", null, text)), relationsCard(model, name));
}

/**
 * @param {LiveModel} model
 * @param {string} application
 */
function relationsCard(model, application) {
  const rows = model.relationsOf(application).map((relation) => {
    const state = model.withdrawnFrom(relation).length ? "withdrawn" : relation.status;
    return h(
      "a.row",
      { key: relation.id, href: address(model.name, "relations", relation.id) },
      state === "joined" ? h("span.muted", null, icon("link")) : stateIcon(state),
      h("span.grow", null, relationName(relation)),
      state !== "joined" && h("span.muted", null, state),
    );
  });
  const none = h("p.body.muted", null, "None yet. ", model.mayWrite && [code("ctl add-relation"), " adds one."]);
  return card("Relations", null, rows.length ? rows : none);
}
