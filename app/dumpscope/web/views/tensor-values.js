// A small window of a tensor's values, around the element that the address names.

import { apiUrl, request } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { empty, muted, scrolling } from "../parts/layout.js";
import { axesOf } from "./slice.js";

/** @import { Page } from "../core/page.js" */
/** @typedef {string | boolean | string[]} Value A number as it was sent, a truth value, or a complex number's parts. */
/** @typedef {NonNullable<ReturnType<typeof windowOf>>} View */

const ROWS = 8;
const MOST_FETCHED = 1024;
/** @type {Record<string, string>} */
const STYLES = { NaN: "nan", Infinity: "pos-inf", "-Infinity": "neg-inf" };

/** As many as show their longest numbers whole. @param {number} share Of the window that the card has, until cards stack. @param {string} dtype */
export function columnsThatFit(share, dtype) {
  const room = innerWidth * (innerWidth < 960 ? 1 : share) - 75;
  return [8, 6, 4, 3].find((count) => count * (dtype.endsWith("64") ? 100 : 90) <= room) ?? 2;
}

/**
 * The last two axes that vary are shown; the others stay at the `chosen` element.
 * @param {number[]} shape @param {string} slice @param {string} chosen @param {number} rows @param {number} columns
 */
export function windowOf(shape, slice, chosen, rows, columns) {
  const axes = axesOf(slice, shape);
  if (axes.some((axis) => !axis.length)) return null;
  const asked = chosen.split(",").map(Number);
  const shown = axes.flatMap((axis, number) => (axis.length > 1 ? [number] : [])).slice(-2);
  const spans = axes.map(({ start, step, length }, number) => {
    const offset = chosen ? Math.round((asked[number] - start) / step) || 0 : 0;
    const at = Math.max(0, Math.min(length - 1, offset));
    const most = !shown.includes(number)
      ? 1
      : shown.length === 1
        ? rows * columns
        : number === shown[0]
          ? rows
          : columns;
    const first = at - (at % most);
    const indices = Array.from({ length: Math.min(most, length - first) }, (_, each) => start + step * (first + each));
    const [before, after] = [first - most, first + most].map((to) =>
      to >= 0 && to < length ? start + step * to : null,
    );
    return { at: start + step * at, indices, before, after, varies: length > 1 };
  });
  /** The index of each element shown, in C order. */
  const cells = spans.reduce(
    (heads, { indices }) => heads.flatMap((head) => indices.map((index) => [...head, index])),
    /** @type {number[][]} */ ([[]]),
  );
  return { spans, shown, chosen, columns, cells };
}

/** Fetches a box around the elements, or several if they lie far apart. @param {Api.Tensor} tensor @param {number[][]} indices @param {AbortSignal} signal @returns {Promise<Value[]>} */
export async function valuesAt(tensor, indices, signal) {
  const box = tensor.shape.map((_, axis) => {
    const along = indices.map((index) => index[axis]);
    const start = Math.min(...along);
    const step = along.reduce((divisor, index) => commonDivisor(divisor, index - start), 0) || 1;
    return { start, step, length: (Math.max(...along) - start) / step + 1 };
  });
  if (box.reduce((size, { length }) => size * length, 1) > MOST_FETCHED) {
    const halves = [indices.slice(0, indices.length >> 1), indices.slice(indices.length >> 1)];
    return (await Promise.all(halves.map((half) => valuesAt(tensor, half, signal)))).flat();
  }
  const slice = box.map(({ start, step, length }) => `${start}:${start + step * length}:${step}`).join();
  const url = apiUrl(`tensors/${tensor.id}/data`, { format: "json", slice });
  // Numbers are read as text, because JavaScript would round a 64-bit integer.
  const quoted = (await (await request(url, { signal })).text()).replace(/(?<=[[,:]\s*)-?\d[\d.eE+-]*/g, '"$&"');
  const { values } = JSON.parse(quoted);
  return indices.map((index) =>
    box.reduce((part, { start, step }, axis) => part[(index[axis] - start) / step], values),
  );
}

/** @param {number} a @param {number} b @returns {number} */
const commonDivisor = (a, b) => (b ? commonDivisor(b, a % b) : a);

/** @param {Page} page @param {Api.Tensor} tensor */
export function valuesRegion(page, tensor) {
  return page.region({
    parameters: ["slice", "at"],
    load: async (signal) => {
      const columns = columnsThatFit(0.59, tensor.dtype);
      const view = windowOf(tensor.shape, page.parameter("slice"), page.parameter("at"), ROWS, columns);
      return view && { view, values: await valuesAt(tensor, view.cells, signal) };
    },
    draw: (found) =>
      found
        ? [
            valuesTable(found.view, found.values, tensor.dtype),
            found.view.shown.length > 0 && h("footer", "", steppers(page, found.view)),
          ]
        : empty("No values", "The slice is empty."),
  });
}

/**
 * `shaded` shades by magnitude. `indices` are those of the values, if they are another tensor's than the window's.
 * @param {View} view @param {Value[]} values @param {string} dtype @param {{shaded?: boolean, indices?: number[][]}} options
 */
export function valuesTable(view, values, dtype, { shaded = false, indices = view.cells } = {}) {
  const { spans, shown, chosen, columns } = view;
  const [down, across] = shown.map((axis) => spans[axis].indices);
  const width = across?.length ?? Math.min(columns, values.length);
  const sizes = values.map((value) => Math.hypot(...[value].flat().map(Number)));
  const largest = Math.max(...sizes.filter(Number.isFinite));
  const cells = values.map((value, position) => {
    const style = [value]
      .flat()
      .map((part) => STYLES[String(part)])
      .find(Boolean);
    const current = chosen !== "" && view.cells[position].join() === chosen;
    const title = `[${indices[position].join(", ")}] = ${value}`;
    const cell = h("td", { class: style, title, "aria-current": current && "true" }, printed(value, dtype));
    if (shaded && !style) cell.style.setProperty("--share", `${(35 * sizes[position]) / largest || 0}%`);
    if (current) requestAnimationFrame(() => cell.scrollIntoView({ block: "nearest", inline: "nearest" }));
    return cell;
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
  return scrolling("", h("table", "values", h("thead", "", head), h("tbody", "", rows)));
}

/** Moves the window along each axis. @param {Page} page @param {View} view */
export function steppers(page, { spans }) {
  const at = spans.map((span) => span.at);
  return spans.map(({ indices, before, after, varies }, axis) => {
    /** @param {number | null} to @param {string} sign @param {string} word */
    const step = (to, sign, word) => {
      if (to === null) return h("a", { "aria-hidden": "true" }, sign);
      const link = page.changing({ at: at.with(axis, to).join() });
      return h("a", { ...link, name: `${word}${axis}`, "aria-label": `${word} on axis ${axis}` }, sign);
    };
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
}

/** @param {Value} value @param {string} dtype @returns {string} */
function printed(value, dtype) {
  if (Array.isArray(value))
    return `${value
      .map((part) => printed(part, dtype))
      .join("+")
      .replace(/\+([+-])/g, "$1")}j`;
  if (typeof value === "boolean" || dtype.includes("int")) return String(value);
  return format.number(value in STYLES ? /** @type {Api.Float} */ (value) : Number(value));
}
