// The lists of findings and events.

import { button, byId, element, link, update } from "./dom.js";
import { clock, grouped } from "./format.js";

/** A fault's further effects are shown on request. */
const EFFECTS_SHOWN = 3;
/** @type {Set<string>} The faults for which that request was made. */
const opened = new Set();

/**
 * @param {State} state
 * @param {Choose} choose
 */
export function showFindings(state, choose) {
  const item = (/** @type {Fault} */ { kind, text, place, effects, effectCount }) => {
    const isOpen = opened.has(text);
    const shown = isOpen || effects.length <= EFFECTS_SHOWN + 1 ? effects : effects.slice(0, EFFECTS_SHOWN);
    const lines = shown.map((effect) => element("li", "", link(effect.text, effect.place, choose)));
    const more = `and ${grouped(effectCount - shown.length)} more`;
    const toggle = () => {
      if (!opened.delete(text)) opened.add(text);
    };
    if (shown.length < effects.length) lines.push(element("li", "toggle", button(more, text, toggle)));
    else if (shown.length < effectCount) lines.push(element("li", "", more));
    if (isOpen) lines.push(element("li", "toggle", button("show fewer", text, toggle)));
    return element("li", `finding ${kind}`, link(text, place, choose), ...(lines.length ? [element("ul", "effects", ...lines)] : []));
  };
  const [items, unlisted] = [state.findings.map(item), state.findingCount - state.findings.length];
  if (unlisted) items.push(element("li", "faint", `and ${grouped(unlisted)} more`));
  const none = element("li", "faint", element("span", "if-fresh", "No fault found"), element("span", "if-stale", "None then; nothing is known since"));
  update(byId("findings"), items.length ? items : [none]);
}

/**
 * @param {State} state
 * @param {number} received When the state came.
 * @param {Choose} choose
 */
export function showEvents({ events }, received, choose) {
  const lines = events.map(({ age, text, place }) =>
    element("li", "", element("time", "", clock(received - 1000 * age)), link(text, place, choose)));
  update(byId("events"), lines.length ? lines : [element("li", "faint", "Nothing has changed")]);
}
