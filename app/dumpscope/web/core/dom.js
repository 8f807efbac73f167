// Builds elements. Strings only ever become text nodes, so a name from a dump cannot become markup.

/** @typedef {Node | string | number | null | undefined | false | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => void)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} [attributes] A string is the class; a function under `onclick` listens for `click`.
 * @param {Children} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value || value === 0 || (value === "" && (name === "value" || name === "alt")))
      element.setAttribute(name, String(value));
  }
  element.append(fragment(children));
  return element;
}

/** @param {Child} child @param {DocumentFragment} into */
function fragment(child, into = document.createDocumentFragment()) {
  if (Array.isArray(child)) for (const each of child) fragment(each, into);
  else if (child || child === 0) into.append(child instanceof Node ? child : String(child));
  return into;
}

const FOCUSABLE = "a, button, input, select, summary";
/** @param {Element} element */
const identity = (element) => element.getAttribute("name") ?? `${element.tagName} ${element.textContent}`;

/**
 * Replaces the content, keeping the keyboard's place and which sections are open.
 * @param {Element} element @param {Children} children
 */
export function fill(element, ...children) {
  const focused = document.activeElement;
  /** @param {string} selector @param {Element} like */
  const alike = (selector, like) =>
    [...element.querySelectorAll(selector)].filter((each) => identity(each) === identity(like));
  const place = focused && element.contains(focused) ? alike(FOCUSABLE, focused).indexOf(focused) : -1;
  const opened = [...element.querySelectorAll("details[open] > summary")];
  element.replaceChildren(fragment(children));
  for (const summary of opened) alike("summary", summary)[0]?.parentElement?.setAttribute("open", "");
  const again = focused && place >= 0 && alike(FOCUSABLE, focused)[place];
  if (again instanceof HTMLElement) again.focus({ preventScroll: true });
}

/** Notes what was typed into an element's fields. The function that it returns types the same into their successors. @param {Element} element */
export function typedIn(element) {
  const edited = [...element.querySelectorAll("input")].filter((each) => each.value !== each.defaultValue);
  return () => {
    for (const { name, value } of edited)
      for (const successor of element.querySelectorAll("input")) if (successor.name === name) successor.value = value;
  };
}
