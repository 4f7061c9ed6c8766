// The icons, on a grid of 16. Each status has a shape of its own, so that none depends on its colour.

import { h } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5z";

/** @type {Record<string, string>} */
const PATHS = {
  active: `${RING}M5.3 8.2l1.9 1.9 3.5-3.9`,
  waiting: `${RING}M8 4.8V8l2.2 1.4`,
  maintenance: "M13.5 6.2A5.8 5.8 0 0 0 3 5M2.5 9.8A5.8 5.8 0 0 0 13 11M2.7 2.2V5.2h3M13.3 13.8v-3h-3",
  blocked: "M8 2.1l6.4 11.3H1.6zM8 6.6v3M8 11.5v.1",
  error: "M5.4 1.8h5.2l3.6 3.6v5.2l-3.6 3.6H5.4l-3.6-3.6V5.4zM6 6l4 4M10 6l-4 4",
  paused:
    "M4 2.2h8A1.8 1.8 0 0 1 13.8 4v8a1.8 1.8 0 0 1-1.8 1.8H4A1.8 1.8 0 0 1 2.2 12V4A1.8 1.8 0 0 1 4 2.2zM6.5 5.7v4.6M9.5 5.7v4.6",
  withdrawn: `${RING}M3.7 12.3l8.6-8.6`,
  unknown: `${RING}M5.8 8h4.4`,
  running: "M4.5 2.8v10.4L13 8z",
  write: "M2.5 8h10M9 4.5L12.5 8 9 11.5",
  dot: "M8 6.6a1.4 1.4 0 1 0 0 2.8a1.4 1.4 0 0 0 0-2.8z",
  leader: "M8 2l1.8 3.9 4.2.5-3.1 2.9.8 4.2L8 11.4l-3.7 2.1.8-4.2L2 6.4l4.2-.5z",
  offer: "M6.5 3.5h-3v9h9v-3M9.5 2.5h4v4M13.5 2.5L7.5 8.5",
  link: "M5.2 11a1.7 1.7 0 1 0-3.4 0a1.7 1.7 0 0 0 3.4 0c4 0 1.6-6 5.6-6a1.7 1.7 0 1 0 3.4 0a1.7 1.7 0 0 0-3.4 0",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9zM10.4 10.4L14 14",
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  arrange: "M2 6h4v4H2zM10 2h4v4h-4zM10 10h4v4h-4zM6 8h2M10 4H8v8h2",
  close: "M4 4l8 8M12 4l-8 8",
  theme: `${RING}M8 1.75v12.5M8 5.5l2.8-2.8M8 9l5-5M8 12.5l6-6`,
  clock: "M2 4h6M5 8h7M9 12h5",
  step: "M3.5 3v10l7-5zM13 3v10",
  retry: "M3 8a5 5 0 1 0 1.6-3.7L3 5.8M2.8 2.5v3.4h3.4",
  wake: "M9 1.8L3.5 9H8l-1 5.2L12.5 7H8z",
};

/** @param {string} name */
export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: PATHS[name] ?? PATHS.dot }));
}
