// Times, durations, counts and names, in words.

let clockOffset = 0;

/** @param {number} seconds How far the controller's clock is ahead of this computer's. */
export function setClockOffset(seconds) {
  clockOffset = seconds;
}

/** By the controller's clock. */
export function now() {
  return Date.now() / 1000 + clockOffset;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(seconds < 9.995 ? 2 : 1).replace(/\.?0+$/, "")} s`;
  const whole = Math.round(seconds);
  const [large, small, units] = whole < 3600 ? [60, 1, ["min", "s"]] : [3600, 60, ["h", "min"]];
  const rest = Math.floor((whole % large) / small);
  return `${Math.floor(whole / large)} ${units[0]}${rest ? ` ${rest} ${units[1]}` : ""}`;
}

/** @param {number} time */
export function ago(time) {
  const seconds = now() - time;
  if (seconds < 10) return "just now";
  if (seconds < 60) return `${Math.floor(seconds / 10) * 10} s ago`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h ago` : `${Math.floor(seconds / 86400)} days ago`;
}

/**
 * The time of day, after the date if that is not today's.
 * @param {number} time
 */
export function clock(time, withMilliseconds = false) {
  const date = new Date(time * 1000);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${date.toDateString().slice(4, 10)} `;
  const fraction = withMilliseconds ? `.${String(date.getMilliseconds()).padStart(3, "0")}` : "";
  return day + date.toTimeString().slice(0, 8) + fraction;
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function count(amount, noun) {
  return `${amount < 1000 ? amount : amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;
}

/** Orders "web/2" before "web/10". */
export const naturally = new Intl.Collator("en", { numeric: true }).compare;

/** @param {string} name A unit's, or an application's own. */
export function applicationOf(name) {
  return name.split("/")[0];
}

/**
 * Whether every word of a search is somewhere in the texts.
 * @param {string} search
 * @param {...string} texts
 */
export function matches(search, ...texts) {
  if (!search) return true;
  const all = texts.join(" ").toLowerCase();
  return search
    .toLowerCase()
    .split(/\s+/)
    .every((word) => all.includes(word));
}
