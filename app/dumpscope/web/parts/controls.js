// Buttons and forms that show their own waiting and errors.

import { fill, h } from "../core/dom.js";
import { failure } from "../core/page.js";

/** @import { Attributes, Child, Children } from "../core/dom.js" */

/** @param {string} text @param {() => Promise<unknown>} act @param {string} style */
export function action(text, act, style = "") {
  const button = h("button", { type: "button", class: style }, text);
  button.onclick = async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    await act().catch(toast);
    button.ariaBusy = null;
  };
  return button;
}

/** @param {unknown} error */
function toast(error) {
  document.querySelector(".toast")?.remove();
  const box = h("div", "toast", failure(error));
  box.firstElementChild?.append(h("button", { type: "button", onclick: () => box.remove() }, "Dismiss"));
  document.body.append(box);
}

/** @param {string} style @param {(values: Record<string, string>) => Promise<unknown>} submit @param {Children} fields */
export function form(style, submit, ...fields) {
  const outcome = h("div", "outcome");
  const element = h("form", { class: style, autocomplete: "off" }, fields, outcome);
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(outcome);
    const values = Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, String(value).trim()]));
    await submit(values).catch((error) => fill(outcome, failure(error)));
    element.ariaBusy = null;
  };
  return element;
}

/** @param {string} title @param {Child} control @param {Child} [hint] */
export const field = (title, control, hint) =>
  h("div", "field", h("label", "", h("span", "", title), control), hint && h("small", "", hint));

/** @param {string} name @param {Attributes} attributes */
export const input = (name, attributes = {}) => h("input", { name, spellcheck: "false", ...attributes });

/** @param {string} title @param {string} name @param {boolean} checked */
export const checkbox = (title, name, checked = false) =>
  h("label", "checkbox", h("input", { type: "checkbox", name, checked }), title);

/** @param {string} name @param {[string | number, string][]} options @param {string} current @param {(value: string) => void} [change] */
export function select(name, options, current = "", change = undefined) {
  const items = options.map(([value, text]) => h("option", { value, selected: String(value) === current }, text));
  const element = h("select", { name }, items);
  element.onchange = () => change?.(element.value);
  return element;
}

/** @param {string} text */
export const submitButton = (text) => h("button", { type: "submit", class: "primary" }, text);

/** The fields that narrow a registration or a job. */
export const selectionFields = () => [
  field("Iterations", input("iterations", { placeholder: "all, or 100-200", size: 13 })),
  field("Ranks", input("ranks", { placeholder: "all, or 0,2", size: 10 })),
];

/** Those fields as the API's `select`. @param {Record<string, string>} values */
export const selectionOf = ({ iterations, ranks }) =>
  iterations || ranks ? { iterations: iterations || null, ranks: ranks || null } : undefined;
