// The address of every view. They are fragments, such as #/models/default/units/compute/0/log.

/**
 * @typedef {object} Route
 * @property {string} model Empty for the list of models.
 * @property {string} view "topology", "units", "applications", "relations", "timeline" or "debugger".
 * @property {string} name The unit, application or relation, if the view is of one.
 * @property {string} tab
 * @property {URLSearchParams} query
 */

/** @returns {Route} */
export function currentRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [, model = "", view = "topology", ...rest] = path.split("/").filter(Boolean).map(decode);
  const length = view === "units" ? 2 : 1;
  const name = rest.slice(0, length).join("/");
  return { model, view, name, tab: rest[length] ?? "", query: new URLSearchParams(query) };
}

/** @param {string} word */
function decode(word) {
  try {
    return decodeURIComponent(word);
  } catch {
    return word;
  }
}

/**
 * @param {string} model
 * @param {...(string | number)} words
 */
export function address(model, ...words) {
  const path = [model, ...words.flatMap((word) => String(word).split("/"))].filter(Boolean);
  return `#/models/${path.map(encodeURIComponent).join("/")}`;
}

/**
 * The page of a unit or an application.
 * @param {string} model
 * @param {string} name
 */
export function addressOf(model, name, tab = "") {
  return address(model, name.includes("/") ? "units" : "applications", name, tab);
}

/**
 * @param {string} model
 * @param {string} at A span of the period to show. Empty for the latest period.
 * @param {string} chosen The span whose details are open.
 */
export function timelineAddress(model, at = "", chosen = "") {
  const query = new URLSearchParams({ ...(at && { at }), ...(chosen && { chosen }) }).toString();
  return address(model, "timeline") + (query && `?${query}`);
}
