// A tensor's heat map and histogram, both reduced by the server.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { colour } from "../core/theme.js";
import { chart } from "../parts/chart.js";
import { empty, muted } from "../parts/layout.js";
import { absolute, axesOf, boxSlice, unravel } from "./slice.js";

/** @import { Figure } from "../parts/chart.js" */

/** In rising precedence, for a cell that holds several. */
const KINDS = /** @type {const} */ ([
  { name: "-Inf", counts: "neg_inf_counts", style: "neg-inf", symbol: "triangle-down" },
  { name: "+Inf", counts: "pos_inf_counts", style: "pos-inf", symbol: "triangle-up" },
  { name: "NaN", counts: "nan_counts", style: "nan", symbol: "x" },
]);
// A few bad cells are easy to miss, so they get a sign as well as a colour.
const MOST_SIGNS = 40;

/** @param {import("../core/page.js").Page} page @param {Api.Tensor} tensor @param {Api.Preview} preview */
export function heatMap(page, tensor, preview) {
  const axes = axesOf(page.parameter("slice"), tensor.shape);
  const { row_edges: rows, column_edges: columns, values, width, shape } = preview;
  const size = shape.reduce((product, length) => product * length, 1);
  if (!size) return empty("No values", "The slice is empty.");
  /** @param {number} row @param {number} column */
  const position = (row, column) => rows[row] * width + columns[column];
  /** @param {number} row @param {number} column */
  const corner = (row, column) => absolute(axes, unravel(Math.min(position(row, column), size - 1), shape));
  const reduced = rows.at(-1) !== rows.length - 1 || width !== columns.length - 1;
  const text = values.map((line, row) =>
    line.map((value, column) => {
      if (position(row, column) >= size) return "";
      const bad = KINDS.filter((kind) => preview[kind.counts][row][column]);
      const held = bad.map(
        (kind) => `${reduced ? `${format.count(preview[kind.counts][row][column])} ` : ""}${kind.name}`,
      );
      const where = `${reduced ? "from " : ""}[${corner(row, column).join(", ")}]`;
      return [where, ...(value === null ? [] : [format.number(value)]), ...held].join("<br>");
    }),
  );
  const [x, y] = [columns, rows].map((edges) => edges.map((edge) => edge - 0.5));
  const largest = Math.max(...values.flat().map((value) => Math.abs(value ?? 0))) || 1;
  const present = KINDS.filter((kind) => preview[kind.counts].some((line) => line.some(Boolean)));

  /** @returns {Figure} */
  const figure = () => ({
    data: [
      {
        ...{
          ...cellsAt(x, y),
          z: values,
          zmin: -largest,
          zmax: largest,
          hoverinfo: "text",
          hovertext: /** @type {never} */ (text),
        },
        colorscale: [
          [0, colour("negative")],
          [0.5, colour("zero")],
          [1, colour("positive")],
        ],
        colorbar: { thickness: 8, outlinewidth: 0, exponentformat: "e" },
      },
      ...present.flatMap((kind) => overlay(kind, preview[kind.counts], x, y, text)),
    ],
    layout: {
      hoverdistance: 6,
      xaxis: { showgrid: false, range: [x[0], x.at(-1)], tickformat: ",d", dtick: width < 12 ? 1 : undefined },
      yaxis: { showgrid: false, range: [y.at(-1), y[0]], tickformat: ",d", dtick: y.length < 12 ? 1 : undefined },
    },
  });
  const plot = chart("Heat map of the values", figure, async (point) => {
    const [row, column] = /** @type {number[]} */ (/** @type {unknown} */ (point.customdata ?? point.pointIndex));
    const holdsNonFinite = reduced && present.some((kind) => preview[kind.counts][row][column]);
    const bad = holdsNonFinite && (await firstBad(tensor, axes, preview, row, column).catch(() => null));
    if (plot.isConnected) page.go({ at: (bad || corner(row, column)).join() }, "replace");
  });
  const layout = `${format.count(rows.at(-1) ?? 0)} rows of ${format.count(width)}`;
  const how = reduced
    ? `${layout}. A cell shows any NaN or Inf in it, or else its value of largest magnitude.`
    : layout;
  const legend = present.toReversed().map((kind) => h("span", `key ${kind.style}`, kind.name));
  return [plot, h("footer", "", legend, muted(how))];
}

/**
 * Asks for the first NaN or Inf in the smallest box around a cell, which may stand for millions of values.
 * @param {Api.Tensor} tensor @param {import("./slice.js").Axis[]} axes @param {Api.Preview} preview
 * @param {number} row @param {number} column
 */
async function firstBad(tensor, axes, { row_edges: rows, column_edges: columns, width, shape }, row, column) {
  const size = shape.reduce((product, length) => product * length, 1);
  const from = unravel(rows[row] * width + columns[column], shape);
  const to = unravel(Math.min(size, (rows[row + 1] - 1) * width + columns[column + 1]) - 1, shape);
  const firstToVary = from.findIndex((index, axis) => index !== to[axis]);
  const columnAxis = shape.findLastIndex((length) => length > 1);
  const whole = (/** @type {number} */ axis) => firstToVary >= 0 && axis > firstToVary && axis !== columnAxis;
  const first = absolute(
    axes,
    from.map((index, axis) => (whole(axis) ? 0 : index)),
  );
  const last = absolute(
    axes,
    to.map((index, axis) => (whole(axis) ? shape[axis] - 1 : index)),
  );
  const slice = boxSlice(axes, first, last);
  /** @type {Api.Stats} */
  const { first_non_finite: found } = await get(`tensors/${tensor.id}/stats`, { slice });
  return absolute(axesOf(slice, tensor.shape), found[0].index);
}

/** @param {number[]} x @param {number[]} y Edges. @returns {Figure["data"][number]} */
function cellsAt(x, y) {
  // With no gap at all, plotly.js scales a small image by an inline style, which the content security policy forbids.
  const gap = Math.max(x.length, y.length) <= 33 ? 1 : 1e-9;
  return { type: "heatmap", x, y, xgap: gap, ygap: gap };
}

/** @param {(typeof KINDS)[number]} kind @param {number[][]} counts @param {number[]} x @param {number[]} y @param {string[][]} text @returns {Figure["data"]} */
function overlay(kind, counts, x, y, text) {
  const color = colour(kind.style);
  const z = counts.map((line) => line.map((many) => (many ? 1 : null)));
  const cells = counts.flatMap((line, row) => line.flatMap((many, column) => (many ? [[row, column]] : [])));
  const signed = cells.length <= MOST_SIGNS ? cells : [];
  return [
    {
      ...cellsAt(x, y),
      z,
      colorscale: [
        [0, color],
        [1, color],
      ],
      showscale: false,
      hoverinfo: "skip",
    },
    {
      type: "scatter",
      mode: "markers",
      cliponaxis: false,
      x: signed.map(([, column]) => (x[column] + x[column + 1]) / 2),
      y: signed.map(([row]) => (y[row] + y[row + 1]) / 2),
      marker: {
        symbol: kind.symbol,
        size: cells.length < 20 ? 13 : 7,
        color,
        line: { color: colour("surface"), width: 1 },
      },
      // A sign can be larger than its cell, so it answers to the pointer itself.
      customdata: signed,
      hovertext: signed.map(([row, column]) => text[row][column]),
      hoverinfo: "text",
    },
  ];
}

/** @param {Api.Histogram} bins */
export function histogram({ edges, counts }) {
  if (!counts.some(Boolean)) return empty("No finite values");
  const text = counts.map(
    (many, bin) => `${format.number(edges[bin])} to ${format.number(edges[bin + 1])}<br>${format.count(many)}`,
  );
  // On a linear scale a few outliers would vanish beside the bulk.
  const logarithmic = Math.max(...counts) > 100 * Math.min(...counts.filter(Boolean));
  return chart("Histogram of the finite values", () => ({
    data: [
      {
        type: "bar",
        x: counts.map((_, bin) => edges[bin] / 2 + edges[bin + 1] / 2),
        y: counts,
        hovertext: text,
        hoverinfo: "text",
        marker: { color: colour("accent"), line: { width: 0 } },
      },
    ],
    layout: {
      bargap: 0.08,
      hovermode: "x",
      xaxis: { showgrid: false },
      yaxis: logarithmic
        ? {
            type: "log",
            dtick: 1,
            range: [-0.3, Math.log10(Math.max(...counts)) + 0.1],
            title: { text: "count (log)" },
          }
        : { dtick: Math.max(...counts) < 6 ? 1 : undefined },
    },
  }));
}
