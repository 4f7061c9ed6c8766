// One model as the views need it: its feed, the user's rights, and indexes that are made once for each update.

import { watch } from "./feeds.js";
import { applicationOf, naturally, setClockOffset } from "./format.js";
import { messageOf, rank, stateOf } from "./states.js";

/** @import {Feed} from "./feeds.js" */
/** @import {Application, Relation, Tie, Topics, Unit} from "./types.js" */

/** @type {WeakMap<object, {version: number, units: Map<string, Unit[]>}>} */
const indexes = new WeakMap();

export class LiveModel {
  /** @param {string} name */
  constructor(name) {
    this.name = name;
    /** @type {Feed<Topics["model"]>} */
    this.feed = watch("model", name);
    this.mayWrite = watch("models").table("models").get(name)?.mayWrite ?? false;
    // Part of the topic of a log, which has more lines for a user who may write.
    this.access = this.mayWrite ? "write" : "read";
    const about = this.feed.table("about").get("model");
    this.uuid = about?.uuid ?? "";
    setClockOffset(about?.clockOffset ?? 0);
  }

  /**
   * Whether the user may run a unit's actions or change its config, which on a controller's host takes a superuser.
   * @param {Unit} unit
   */
  mayReach(unit) {
    const isSuperuser = watch("models").table("about").get("session")?.isSuperuser;
    return this.mayWrite && (isSuperuser || !this.feed.table("machines").get(unit.machine)?.isForSuperusers);
  }

  applications() {
    return this.feed.rows("nodes").sort((a, b) => naturally(a.name, b.name));
  }

  /**
   * In order.
   * @param {string} application
   */
  unitsOf(application) {
    let index = indexes.get(this.feed);
    if (index?.version !== this.feed.version) {
      index = { version: this.feed.version, units: Map.groupBy(this.feed.rows("units"), (u) => applicationOf(u.name)) };
      for (const units of index.units.values()) units.sort((a, b) => a.name.length - b.name.length || order(a, b));
      indexes.set(this.feed, index);
    }
    return index.units.get(application) ?? [];
  }

  /** @param {string} application */
  relationsOf(application) {
    return this.feed.rows("relations").filter(({ ends }) => ends.some((end) => end.application === application));
  }

  /** @param {string} application */
  offersOf(application) {
    return this.feed.rows("offers").filter((offer) => offer.application === application);
  }

  /**
   * An application's own status, or that of its unit that is worst off if that is graver.
   * @param {Application} application
   */
  statusOf({ name, status }) {
    let worst = { state: status.state, message: status.message };
    for (const unit of this.unitsOf(name)) {
      const state = stateOf(unit);
      if (rank(state) <= rank("paused") && rank(state) < rank(worst.state)) worst = { state, message: messageOf(unit) };
    }
    return worst;
  }

  /**
   * The ties whose values are missing from a relation.
   * @param {Relation} relation
   * @returns {Tie[]}
   */
  withdrawnFrom({ id, ends }) {
    return ends.flatMap(({ application, endpoint }) =>
      this.unitsOf(application)
        .flatMap((unit) => unit.withdrawn)
        .filter(({ relations }) => relations.includes(endpoint) || relations.includes(`${endpoint}:${id}`)),
    );
  }
}

/**
 * @param {Unit} a
 * @param {Unit} b
 */
function order(a, b) {
  return a.name < b.name ? -1 : 1;
}

/**
 * Such as "compute:auth → identity:auth", with the requirer first.
 * @param {Relation} relation
 */
export function relationName({ ends }) {
  const names = ends.map((end) => `${shortName(end.application)}:${end.endpoint}`).reverse();
  return names.length === 1 ? `${names[0]} (peers)` : names.join(" → ");
}

/**
 * A consumer from another model goes by "remote-" and 32 digits, of which a few tell it apart.
 * @param {string} name
 */
export function shortName(name) {
  return name.replace(/\b(remote-[0-9a-f]{6})[0-9a-f]{26}/g, "$1");
}
