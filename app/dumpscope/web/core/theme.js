// Light or dark: the system's choice, until the person makes their own.

import { h } from "./dom.js";

const KEY = "dumpscope-theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const current = () => localStorage.getItem(KEY) ?? (system.matches ? "dark" : "light");

function apply() {
  document.documentElement.style.colorScheme = current();
  dispatchEvent(new Event("theme"));
}

system.addEventListener("change", apply);
apply();

export function themeSwitch() {
  const onclick = () => {
    localStorage.setItem(KEY, current() === "dark" ? "light" : "dark");
    apply();
  };
  return h("button", { class: "plain", type: "button", onclick }, "Theme");
}

/** A colour of the style sheet, resolved for a chart. @param {string} name */
export function colour(name) {
  const probe = document.body.appendChild(h("span"));
  probe.style.color = `var(--${name})`;
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}

/** Whether the page was opened at a phone's width. */
export const NARROW = innerWidth < 700;
