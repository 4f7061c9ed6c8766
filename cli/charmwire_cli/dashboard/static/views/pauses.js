// A paused unit, with the writes that it holds and the ways to let it go on.

import { button, perform } from "../controls.js";
import { h } from "../dom.js";
import { addressOf } from "../routes.js";
import { stateIcon } from "../states.js";
import { age, code, diff } from "../widgets.js";

/** @import {LiveModel} from "../model.js" */
/** @import {Pause} from "../types.js" */

/** @type {Record<string, string>} */
const NOTHING_HELD = {
  before: "The hook has not run yet.",
  after: "The hook has run, and holds no writes.",
  "on-error": "The hook has failed, and is not retried while the unit is paused.",
};

/**
 * @param {LiveModel} model
 * @param {Pause} pause
 */
export function pauseCard(model, pause) {
  const { unit, when, hook, since, changes, otherChanges } = pause;
  const place = when === "on-error" ? "after a failure of" : when;
  const others = otherChanges.map((change) => h("li", null, change));
  return h(
    "section.card.pause",
    // A unit's next pause gets new buttons, so that a key that is held down does not approve it too.
    { key: `${unit} ${since}`, "aria-label": `${unit} is paused` },
    h(
      "header",
      null,
      stateIcon("paused"),
      h(
        "p.grow",
        null,
        h("strong", null, h("a", { href: addressOf(model.name, unit) }, unit)),
        ` is paused ${place} `,
        code(hook),
        pause.remoteUnit && ` for ${pause.remoteUnit}`,
      ),
      h("span.muted", null, age(since)),
    ),
    changes.length > 0 && diff(changes),
    others.length > 0 && h("ul.body", null, others),
    !changes.length && !others.length && h("p.body.muted", null, NOTHING_HELD[when]),
    model.mayWrite && buttons(model, pause),
  );
}

/**
 * @param {LiveModel} model
 * @param {Pause} pause
 */
function buttons(model, { unit, when, since, gate }) {
  /** @type {(how: object, done: string) => () => unknown} */
  const resume = (how, done) => () => perform("resume", model.name, { unit, since, ...how }, done);
  const goOn = when === "after" ? "Publish its writes and go on" : "Run the hook and go on";
  return h(
    "footer",
    null,
    button("Continue", resume({}, `Continued ${unit}`), { icon: "running", title: goOn, isPrimary: true }),
    button("Step", resume({ step: true }, `Continued ${unit}, until its next hook`), {
      icon: "step",
      title: `${goOn}, then pause before the next hook`,
    }),
    when === "after" &&
      button("Rerun", resume({ rerun: true }, `Discarded the writes of ${unit}; the hook runs again`), {
        icon: "retry",
        title: "Discard its writes and run the hook again",
      }),
    h("span.grow"),
    h("span.muted", null, `breakpoint ${gate}`),
  );
}
