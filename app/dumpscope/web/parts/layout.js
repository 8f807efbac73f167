// The pieces that views are laid out with.

import { h } from "../core/dom.js";

/** @import { Child, Children } from "../core/dom.js" */
/** @import { Page } from "../core/page.js" */
/** @typedef {"good" | "bad" | "warn" | "unknown"} Tone */

/** @param {string} title @param {Child} aside Shown beside the title. @param {Children} body */
export const card = (title, aside, ...body) =>
  h("section", { class: "card", "aria-label": title }, h("header", "", h("h2", "", title), aside), body);

/** @param {string} title @param {Children} advice */
export const empty = (title, ...advice) => h("div", "empty", h("strong", "", title), h("p", "", advice));

/** Lets what is too wide scroll, by the keyboard too. @param {string} style @param {Children} content */
export const scrolling = (style, ...content) => h("div", { class: `scroll ${style}`, tabindex: 0 }, content);

/** Each tone has a sign as well as a colour. @param {Tone} tone @param {Children} text */
export const badge = (tone, ...text) => h("span", `badge ${tone}`, text);

/** @param {Tone} tone @param {Children} text */
export const notice = (tone, ...text) => h("div", `notice ${tone}`, h("span", "", text));

/** @param {Children} text */
export const muted = (...text) => h("span", "muted", text);

/** Sets what stands in backticks as code. @param {string | undefined} text */
export const prose = (text) => text?.split("`").map((part, index) => (index % 2 ? h("code", "", part) : part));

/** Names with their values; a pair without a value is left out. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl",
    "facts",
    given.map(([name, value]) => h("div", "", h("dt", "", name), h("dd", "", value))),
  );
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {[title: string, cell: (row: Row) => Child, style?: string][]} columns
 * @param {(row: Row) => boolean} [marked]
 */
export function table(rows, columns, marked) {
  const head = h(
    "tr",
    "",
    columns.map(([title, , style]) => (title ? h("th", { scope: "col", class: style }, title) : h("td"))),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      marked?.(row) ? "marked" : "",
      columns.map(([, cell, style]) => h("td", style, cell(row))),
    ),
  );
  return scrolling("", h("table", "", h("thead", "", head), h("tbody", "", body)));
}

/** Steps through a list whose cursor is in the address. @param {Page} page @param {string} name @param {string | null} next */
export function pager(page, name, next) {
  const first = page.parameter(name) && h("a", page.changing({ [name]: "" }), "« First page");
  return (first || next) && h("footer", "", first, next && h("a", page.changing({ [name]: next }), "Next page »"));
}

/** One of several values of a parameter; the first is the default. @param {Page} page @param {string} name @param {[string, string][]} options @param {string[]} cleared Parameters that a change outdates. @param {string} current */
export function choice(page, name, options, cleared = [], current = page.oneOf(name, options)) {
  const links = options.map(([value, text]) => {
    const changes = { ...Object.fromEntries(cleared.map((each) => [each, ""])), [name]: value };
    return h("a", { ...page.changing(changes), "aria-current": value === current && "true" }, text);
  });
  return h("span", "choice", links);
}
