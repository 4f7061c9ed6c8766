// Every model that the user may see, the worst first.

import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { count, matches, naturally } from "../format.js";
import { address } from "../routes.js";
import { stateBadge, stateBar } from "../states.js";
import { code, empty, firstOf, loaded, searchBox, tag, typed } from "../widgets.js";

/** @import {Model} from "../types.js" */

export function modelsView() {
  const feed = watch("models");
  return loaded(feed, () => {
    const all = feed.rows("models").sort((a, b) => b.severity - a.severity || naturally(a.name, b.name));
    if (!all.length) {
      const advice = ["Make one with ", code("ctl add-model NAME"), ", or ask its owner to grant you access to one."];
      return empty("link", "No models yet", advice);
    }
    const found = all.filter((model) => matches(typed("models"), model.name, model.owner, model.health, model.message));
    const [shown, more] = firstOf("models", found, 200);
    const troubled = all.filter(({ health }) => health === "failing" || health === "degraded").length;
    const summary = troubled ? `${troubled} ${troubled === 1 ? "needs" : "need"} attention` : "none needs attention";
    return h(
      "div.page",
      null,
      h(
        "header.heading",
        null,
        h("div", null, h("h1", null, "Models"), h("p", null, `${count(all.length, "model")}, ${summary}`)),
        searchBox("models", "Filter models"),
      ),
      h("div.card", null, shown.map(row), more, !found.length && empty("search", "No model matches")),
    );
  });
}

/** @param {Model} model */
function row(model) {
  const sizes = [
    count(model.applications, "application"),
    count(model.units, "unit"),
    count(model.machines, "machine"),
  ];
  return h(
    "a.model-row",
    { key: model.name, href: address(model.name) },
    stateBadge(model.health),
    h(
      "div.model-name",
      null,
      h(
        "p",
        null,
        h("strong", null, model.name),
        model.dying && tag("destroying"),
        !model.mayWrite && tag("read only"),
      ),
      h("p.muted", null, model.message || (model.units ? "Nothing needs attention" : "Nothing is deployed")),
    ),
    h("div.model-size", null, stateBar(Object.entries(model.states)), h("p.muted", null, sizes.join(" · "))),
    h("span.model-owner.muted", { title: "Owner" }, model.owner),
  );
}
