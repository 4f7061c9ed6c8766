// The page's copy of the server's feeds. A view says what it needs while it is drawn, and is subscribed to just that.

import { redraw } from "./redraw.js";
import { connect, send } from "./socket.js";

/** @import {Problem, Topics} from "./types.js" */

// Feeds that are no longer shown stay, to have something to show at once, or while the controller is away.
const MOST_KEPT = 40;

/** @template Tables */
export class Feed {
  /** @type {Map<unknown, Map<string, any>>} */
  #tables = new Map();
  isLoaded = false;
  /** @type {Problem | null} */
  problem = null;
  // The first goes up with every update, and the second with those that replace everything.
  version = 0;
  snapshots = 0;

  /**
   * @template {keyof Tables} Name
   * @param {Name} name
   * @returns {Map<string, Tables[Name]>}
   */
  table(name) {
    if (!this.#tables.has(name)) this.#tables.set(name, new Map());
    return this.#tables.get(name) ?? new Map();
  }

  /**
   * @template {keyof Tables} Name
   * @param {Name} name
   */
  rows(name) {
    return [...this.table(name).values()];
  }

  /** @param {{problem: Problem | null, isSnapshot: boolean, tables: object}} update */
  apply({ problem, isSnapshot, tables }) {
    this.problem = problem;
    this.version++;
    if (isSnapshot) {
      this.#tables.clear();
      this.isLoaded = true;
      this.snapshots++;
    }
    for (const [name, rows] of Object.entries(tables)) {
      const table = this.table(/** @type {keyof Tables} */ (name));
      for (const [key, row] of Object.entries(rows)) {
        if (row) table.set(key, /** @type {any} */ (row));
        else table.delete(key);
      }
    }
  }
}

/** @type {Map<string, Feed<any>>} */
const feeds = new Map();
/** @type {Set<string>} */
const wanted = new Set();
let lastSent = "";

/**
 * @template {keyof Topics} Name
 * @param {Name} name
 * @param {...string} parameters
 * @returns {Feed<Topics[Name]>}
 */
export function watch(name, ...parameters) {
  const key = JSON.stringify([name, ...parameters]);
  const feed = feeds.get(key) ?? new Feed();
  feeds.delete(key);
  feeds.set(key, feed);
  wanted.add(key);
  return feed;
}

/** The problems of the feeds that this drawing has asked for so far. */
export function problems() {
  return [...wanted].flatMap((key) => feeds.get(key)?.problem ?? []);
}

/** Call it after each drawing. A hidden page follows only the list of models, which costs next to nothing. */
export function subscribe() {
  const topics = [...wanted].sort().map((key) => JSON.parse(key));
  const message = {
    watch: topics.filter(([name]) => !document.hidden || name === "models"),
    visible: !document.hidden,
  };
  if (JSON.stringify(message) !== lastSent && send(message)) lastSent = JSON.stringify(message);
  wanted.clear();
  for (const key of [...feeds.keys()].slice(0, -MOST_KEPT)) feeds.delete(key);
}

export function startFeeds() {
  const onOpen = () => {
    lastSent = "";
  };
  connect(onOpen, (updates) => {
    for (const update of updates) feeds.get(JSON.stringify(update.topic))?.apply(update);
    redraw();
  });
}
