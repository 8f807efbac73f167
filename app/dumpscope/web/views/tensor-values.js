// A small window of a tensor's values, around the element that the address names.

import { apiUrl, request } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { empty, muted } from "../parts/layout.js";
import { axesOf, boxSlice } from "./slice.js";

/** @import { Page } from "../core/page.js" */
/** @typedef {string | boolean | string[]} Value A number as it was sent, a truth value, or a complex number's parts. */

const [ROWS, COLUMNS] = [8, 8];
/** @type {Record<string, string>} */
const STYLES = { NaN: "nan", Infinity: "pos-inf", "-Infinity": "neg-inf" };

/** The last two axes that vary are shown; the others stay at `at`. @param {Page} page @param {Api.Tensor} tensor */
function windowOf(page, tensor) {
  const axes = axesOf(page.parameter("slice"), tensor.shape);
  if (axes.some((axis) => !axis.length)) return null;
  const asked = page.parameter("at").split(",").map(Number);
  const shown = axes.flatMap((axis, number) => (axis.length > 1 ? [number] : [])).slice(-2);
  const spans = axes.map(({ start, step, length }, number) => {
    const offset = page.parameter("at") ? Math.round((asked[number] - start) / step) || 0 : 0;
    const at = Math.max(0, Math.min(length - 1, offset));
    const most = !shown.includes(number)
      ? 1
      : shown.length === 1
        ? ROWS * COLUMNS
        : number === shown[0]
          ? ROWS
          : COLUMNS;
    const first = at - (at % most);
    const indices = Array.from({ length: Math.min(most, length - first) }, (_, each) => start + step * (first + each));
    const [before, after] = [first - most, first + most].map((to) =>
      to >= 0 && to < length ? start + step * to : null,
    );
    return { at: start + step * at, indices, before, after, varies: length > 1 };
  });
  return { axes, spans, shown, asked };
}

/** @param {Page} page @param {Api.Tensor} tensor */
export function valuesRegion(page, tensor) {
  return page.region({
    parameters: ["slice", "at"],
    load: async (signal) => {
      const view = windowOf(page, tensor);
      if (!view) return null;
      const [first, last] = [0, -1].map((end) => view.spans.map(({ indices }) => indices.at(end) ?? 0));
      const slice = boxSlice(view.axes, first, last);
      const response = await request(apiUrl(`tensors/${tensor.id}/data`, { format: "json", slice }), {
        signal,
      });
      // Numbers are read as text, because JavaScript would round a 64-bit integer.
      const quoted = (await response.text()).replace(/(?<=[[,:]\s*)-?\d[\d.eE+-]*/g, '"$&"');
      return { ...view, values: /** @type {Value[]} */ ([JSON.parse(quoted).values].flat(tensor.shape.length)) };
    },
    draw: (view) => (view ? grid(page, tensor, view) : empty("No values", "The slice is empty.")),
  });
}

/** @param {Page} page @param {Api.Tensor} tensor @param {NonNullable<ReturnType<typeof windowOf>> & {values: Value[]}} view */
function grid(page, tensor, { spans, shown, asked, values }) {
  const at = spans.map((span) => span.at);
  const [down, across] = shown.map((axis) => spans[axis].indices);
  const width = across?.length ?? Math.min(COLUMNS, values.length);
  const cells = values.map((value, position) => {
    let index = down ? at.with(shown[0], down[across ? Math.floor(position / width) : position]) : at;
    if (across) index = index.with(shown[1], across[position % width]);
    const chosen = page.parameter("at") !== "" && index.join() === asked.join();
    const style = [value]
      .flat()
      .map((part) => STYLES[String(part)])
      .find(Boolean);
    return h(
      "td",
      { class: style, title: `[${index.join(", ")}] = ${value}`, "aria-current": chosen && "true" },
      printed(value, tensor),
    );
  });
  const rows = Array.from({ length: Math.ceil(cells.length / width) }, (_, row) =>
    h(
      "tr",
      "",
      h("th", { scope: "row" }, down?.[across ? row : row * width]),
      cells.slice(row * width, (row + 1) * width),
    ),
  );
  const titles =
    across ?? (down ?? []).slice(0, width).map((index) => (index < down[0] ? "" : "+") + (index - down[0]));
  const head = h(
    "tr",
    "",
    h("td"),
    titles.map((title) => h("th", { scope: "col" }, title)),
  );

  const steppers = spans.map(({ indices, before, after, varies }, axis) => {
    /** @param {number | null} to @param {string} sign @param {string} word */
    const step = (to, sign, word) =>
      h(
        "a",
        {
          ...(to === null ? {} : page.changing({ at: at.with(axis, to).join() })),
          name: `${word}${axis}`,
          "aria-label": `${word} on axis ${axis}`,
        },
        sign,
      );
    const range = indices.length > 1 ? `${indices[0]}–${indices.at(-1)}` : indices[0];
    return (
      varies &&
      h(
        "span",
        "row",
        muted(`Axis ${axis}`),
        h("span", "choice", step(before, "‹", "Back"), h("span", "mono", range), step(after, "›", "Forward")),
      )
    );
  });
  const table = h("table", "values", h("thead", "", head), h("tbody", "", rows));
  if (page.parameter("at")) requestAnimationFrame(() => table.scrollIntoView({ block: "nearest" }));
  return [h("div", "scroll", table), shown.length > 0 && h("footer", "", steppers)];
}

/** @param {Value} value @param {Api.Tensor} tensor @returns {string} */
function printed(value, tensor) {
  if (Array.isArray(value))
    return `${value
      .map((part) => printed(part, tensor))
      .join("+")
      .replace(/\+([+-])/g, "$1")}j`;
  if (typeof value === "boolean" || tensor.dtype.includes("int")) return String(value);
  return format.number(value in STYLES ? /** @type {Api.Float} */ (value) : Number(value));
}
