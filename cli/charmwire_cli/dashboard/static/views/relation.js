// One relation: both sides' bags, side by side.

import { h } from "../dom.js";
import { watch } from "../feeds.js";
import { count, matches, naturally } from "../format.js";
import { relationName, shortName } from "../model.js";
import { address, addressOf, timelineAddress } from "../routes.js";
import { stateBadge } from "../states.js";
import { age, card, code, firstOf, jsonTree, loaded, searchBox, tag, typed } from "../widgets.js";

/** @import {LiveModel} from "../model.js" */
/** @import {Bag, End, Entry} from "../types.js" */

// Every unit's bag starts with these, so they come last.
const ADDRESSES = ["egress-subnets", "ingress-address", "private-address"];

/**
 * @param {LiveModel} model
 * @param {string} id
 */
export function relationView(model, id) {
  const feed = watch("relation", model.name, id);
  return loaded(feed, () => {
    const relation = feed.table("about").get("relation");
    if (!relation) return null;
    const key = `relation ${model.name} ${id}`;
    const isWithdrawn = model.withdrawnFrom(relation).length > 0;
    const about = [`Relation ${id}, interface `, code(relation.interface), relation.message && `: ${relation.message}`];
    const tags = [relation.containerScope && tag("container scope"), relation.offer && tag(`offer ${relation.offer}`)];
    const sides = relation.ends.map((end, index) => {
      const bags = feed.rows("bags").filter((bag) => bag.side === index);
      return side(model, end, bags, key);
    });
    return h(
      "div.page",
      null,
      h(
        "header.heading",
        null,
        h(
          "div",
          null,
          h("p.trail", null, h("a", { href: address(model.name) }, "Topology")),
          h("h1", null, h("span", null, relationName(relation)), tags),
          h("p.standing", null, stateBadge(isWithdrawn ? "withdrawn" : relation.status), h("span", null, about)),
        ),
        searchBox(key, "Filter keys and values"),
      ),
      h("div", { class: sides.length > 1 ? ["columns", "even"] : [] }, sides.reverse()),
    );
  });
}

/**
 * @param {LiveModel} model
 * @param {End} end
 * @param {Bag[]} bags
 * @param {string} key
 */
function side(model, end, bags, key) {
  const search = typed(key);
  const found = bags
    .map((bag) => ({ ...bag, entries: bag.entries.filter((e) => matches(search, bag.owner, e.key, e.value ?? "")) }))
    .filter((bag) => !search || bag.entries.length)
    .sort((a, b) => naturally(a.owner, b.owner));
  const [shown, more] = firstOf(`${key} ${end.application}`, found, 12);
  const name = h("a", { href: addressOf(model.name, end.application) }, shortName(end.application));
  return h(
    "section.stack",
    null,
    h("h2.side", null, name, h("span.muted", null, `${end.role} on `, code(end.endpoint))),
    shown.map((bag) => h("div", { key: bag.owner }, bagCard(model, bag))),
    more,
    !found.length && h("p.muted", null, "Nothing on this side matches."),
  );
}

/**
 * @param {LiveModel} model
 * @param {Bag} bag
 */
function bagCard(model, bag) {
  const isUnit = bag.owner.includes("/");
  const isLocal = model.feed.table("units").has(bag.owner);
  const unit = isLocal ? h("a", { href: addressOf(model.name, bag.owner) }, bag.owner) : shortName(bag.owner);
  const entries = bag.entries.toSorted((a, b) => Number(ADDRESSES.includes(a.key)) - Number(ADDRESSES.includes(b.key)));
  const size = entries.length ? count(entries.length + bag.omitted, "key") : "empty";
  return card(
    isUnit ? unit : "Application data",
    h("span.muted", null, bag.isAbsent ? "not in the relation" : size),
    entries.map((each) => entry(model, bag, each)),
    bag.omitted > 0 && h("p.body.muted", null, code("ctl show-relation"), ` has the other ${bag.omitted}.`),
  );
}

/**
 * @param {LiveModel} model
 * @param {Bag} bag
 * @param {Entry} entry
 */
function entry(model, bag, { key, value, tree, author, tie }) {
  const words = author && [`${shortName(author.writer)} ${author.how}, `, age(author.time)];
  const written = author?.span
    ? h(
        "a.hint",
        { href: timelineAddress(model.name, author.span, author.span), title: "Show it on the timeline" },
        words,
      )
    : h("span.hint", null, words ?? (ADDRESSES.includes(key) ? "on entering" : "written before the kept history"));
  return h(
    "div.entry",
    { key, class: [ADDRESSES.includes(key) && "routine"], "data-key": `${bag.owner} ${key}` },
    h("strong.mono", null, key),
    h(
      "div",
      null,
      value === null
        ? stateBadge("withdrawn", `withdrawn: ${tie?.reason}`)
        : tree
          ? jsonTree(tree)
          : h("pre", null, value),
      h("p", null, (author || value !== null) && written, tie && tag(`while ${tie.condition}`)),
    ),
  );
}
