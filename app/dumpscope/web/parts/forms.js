// Forms that show their own waiting, and each error at its field.

import { ApiError } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { failure, inOwnWords } from "../core/page.js";

/** @import { Attributes, Child, Children } from "../core/dom.js" */
/** @typedef {Record<string, string>} Values */

export class FieldError extends Error {
  /** @param {string} field The control's name. @param {string} message */
  constructor(field, message) {
    super(message);
    this.field = field;
  }
}

/** Turns the server's refusal into an error at a field. @param {string} name */
export const refusedAt = (name) => (/** @type {unknown} */ error) => {
  throw error instanceof ApiError && [403, 404, 422].includes(error.status) && !fieldOf(error)
    ? new FieldError(name, inOwnWords(error))
    : error;
};

/** The API names a field as in "select.ranks: …". @param {unknown} error */
function fieldOf(error) {
  if (error instanceof FieldError) return error;
  const [, name, rest] = (error instanceof ApiError && /^(?:\w+\.)*(\w+): (.+)/.exec(error.message)) || [];
  return name ? new FieldError(name, rest[0].toUpperCase() + rest.slice(1)) : null;
}

/** @param {HTMLFormElement} element @returns {Values} */
export const valuesOf = (element) =>
  Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, String(value).trim()]));

let errorCount = 0;

/** @param {HTMLFormElement} element @param {unknown} error */
function showError(element, error) {
  const named = fieldOf(error);
  const control = named && element.elements.namedItem(named.field);
  const box = failure(control ? named : error);
  box.id = `error-${++errorCount}`;
  if (control instanceof HTMLElement) {
    control.setAttribute("aria-invalid", "true");
    control.setAttribute("aria-describedby", box.id);
    control.closest("label")?.after(box);
    control.focus({ preventScroll: true });
  } else fill(element.lastElementChild ?? element, box);
  box.scrollIntoView({ block: "nearest" });
}

/** @param {HTMLFormElement} element */
function clearErrors(element) {
  for (const box of element.querySelectorAll("[id^=error-]")) box.remove();
  for (const control of element.querySelectorAll("[aria-invalid]")) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-describedby");
  }
}

/**
 * `submit` also gets the `value` of the button that was pressed.
 * @param {string} style @param {(values: Values, button: string) => Promise<unknown>} submit @param {Children} fields
 */
export function form(style, submit, ...fields) {
  const element = h("form", { class: style, autocomplete: "off", novalidate: true }, fields, h("div", "outcome"));
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    clearErrors(element);
    try {
      const invalid = element.querySelector("input:invalid");
      if (invalid instanceof HTMLInputElement) throw new FieldError(invalid.name, invalid.validationMessage);
      await submit(valuesOf(element), event.submitter?.getAttribute("value") ?? "");
    } catch (error) {
      showError(element, error);
    }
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

/** The form's main button. @param {string} text */
export const submitButton = (text) => h("button", { type: "submit", class: "primary" }, text);

/** A further one, which `submit` tells by its value. @param {string} text @param {string} value */
export const otherButton = (text, value) => h("button", { type: "submit", value }, text);

/** The number in a field, or null if it is empty. @param {Values} values @param {string} name */
export function numberIn(values, name) {
  if (!values[name]) return null;
  const value = Number(values[name].replace("−", "-").replace(/^([+-]?)inf(inity)?$/i, "$1Infinity"));
  if (Number.isNaN(value)) throw new FieldError(name, "Write a number such as 0.5 or 1e4.");
  return value;
}

/** The numbers and ranges in a field, or null if it is empty or "all". @param {Values} values @param {string} name @param {"iteration" | "rank"} noun */
export function rangesIn(values, name, noun) {
  if (/^(all)?$/i.test(values[name] ?? "")) return null;
  const parts = values[name].split(",").flatMap((part) => part.trim() || []);
  for (const part of parts) {
    const [, low, high] = /^(-1|init|\d{1,15})(?:\s*[-–]\s*(\d{1,15})?)?$/.exec(part) ?? [];
    if (noun === "rank" && /^(-\d|init)/.test(part)) throw new FieldError(name, "Ranks count from 0.");
    if (!low) throw new FieldError(name, `"${part}" is no ${noun}. Write 3, 100-200 or 0,2,5-7.`);
    if (Number(high) < Number(low)) throw new FieldError(name, `${part} runs backwards. Write ${high}-${low}.`);
  }
  return parts.join() || null;
}

/** The fields that narrow a registration or a job. */
export const selectionFields = () => [
  field("Iterations", input("iterations", { placeholder: "all, or 100-200", size: 13 })),
  field("Ranks", input("ranks", { placeholder: "all, or 0,2", size: 10 })),
];

/** Those fields as the API's `select`. @param {Values} values */
export function selectionOf(values) {
  const [iterations, ranks] = [rangesIn(values, "iterations", "iteration"), rangesIn(values, "ranks", "rank")];
  return iterations || ranks ? { iterations, ranks } : null;
}
