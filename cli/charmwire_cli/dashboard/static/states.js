// Statuses: how each looks, and which is worse.

import { h } from "./dom.js";
import { icon } from "./icons.js";

/** @import {Unit} from "./types.js" */

// The gravest first. Each is also an icon, and a class that sets --tone.
const TONES = ["error", "blocked", "withdrawn", "paused", "maintenance", "waiting", "unknown", "active"];

/** @type {Record<string, string>} */
const ALIKE = {
  healthy: "active",
  joined: "active",
  completed: "active",
  ok: "active",
  busy: "waiting",
  joining: "waiting",
  pending: "waiting",
  running: "maintenance",
  degraded: "blocked",
  interrupted: "blocked",
  suspending: "paused",
  suspended: "paused",
  held: "paused",
  failing: "error",
  failed: "error",
  lost: "error",
};

/** @param {string} state */
export function toneOf(state) {
  return TONES.includes(state) ? state : (ALIKE[state] ?? "unknown");
}

/**
 * 0 for the gravest.
 * @param {string} state
 */
export function rank(state) {
  return TONES.indexOf(toneOf(state));
}

/**
 * The one word for a unit: its workload's status, unless something graver keeps it from working.
 * @param {Unit} unit
 */
export function stateOf({ workload, agent, withdrawn }) {
  if (workload.state === "error") return "error";
  if (agent.state === "lost" || agent.state === "paused") return agent.state;
  return withdrawn.length && workload.state !== "blocked" ? "withdrawn" : workload.state;
}

/**
 * What goes with that word.
 * @param {Unit} unit
 */
export function messageOf(unit) {
  const state = stateOf(unit);
  if (state === "withdrawn") return `${unit.withdrawn[0].keys.join(", ")}: ${unit.withdrawn[0].reason}`;
  return state === unit.workload.state ? unit.workload.message : unit.agent.message;
}

/** @param {string} state */
export function stateIcon(state) {
  return h("span.toned", { class: [toneOf(state)] }, icon(toneOf(state)));
}

/** @param {string} state */
export function stateBadge(state, words = state) {
  return h("span.state", { class: [toneOf(state)] }, icon(toneOf(state)), words);
}

/**
 * A bar of how many units are in each state.
 * @param {[string, number][]} counts
 */
export function stateBar(counts) {
  const ordered = counts.toSorted(([a], [b]) => rank(a) - rank(b));
  const title = ordered.map(([state, amount]) => `${amount} ${state}`).join(", ");
  const parts = ordered.map(([state, amount]) => h("i", { class: [toneOf(state)], style: { "flex-grow": amount } }));
  return h("span.state-bar", { title }, parts);
}
