// Buttons that show their own waiting and errors.

import { request } from "../core/api.js";
import { h } from "../core/dom.js";
import { failure } from "../core/page.js";

/** @param {string} text @param {() => Promise<unknown>} act @param {string} style */
export function action(text, act, style = "") {
  const button = h("button", { type: "button", class: style }, text);
  button.onclick = async (event) => {
    // By the second click of a double one, another row's button may lie under the pointer.
    if (button.ariaBusy || event.detail > 1) return;
    button.ariaBusy = "true";
    const address = location.hash.split("?")[0];
    dismissToast();
    await act().catch((error) => address === location.hash.split("?")[0] && toast(error));
    button.ariaBusy = null;
  };
  return button;
}

/** One that asks first. @param {string} text @param {string} question @param {() => Promise<unknown>} act */
export const confirmedAction = (text, question, act) => action(text, async () => confirm(question) && act(), "plain");

export const dismissToast = () => document.querySelector(".toast")?.remove();

/** @param {unknown} error */
export function toast(error) {
  dismissToast();
  const box = h("div", "toast", failure(error));
  box.firstElementChild?.append(h("button", { type: "button", onclick: dismissToast }, "Dismiss"));
  document.body.append(box);
}

/** Joins parts into a file's name that any system takes. @param {(string | number | false | null)[]} parts @param {string} extension */
export const fileName = (parts, extension) =>
  `${parts
    .filter((part) => part || part === 0)
    .map((part) =>
      String(part)
        .slice(-60)
        .replace(/[^\w.,+-]+/g, "_"),
    )
    .join("-")}.${extension}`;

/** Fetches first, since a plain link cannot send the token. @param {URL} url @param {string} name */
export async function download(url, name) {
  const href = URL.createObjectURL(await (await request(url)).blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
