// A tensor's heat map and histogram, both reduced by the server.

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { colour } from "../core/theme.js";
import { cellsAt, chart, someOf } from "../parts/chart.js";
import { toast } from "../parts/controls.js";
import { empty, muted } from "../parts/layout.js";
import { absolute, axesOf, unravel } from "./slice.js";

/** @import { Figure } from "../parts/chart.js" */

/** In rising precedence, for a cell that holds several. */
const KINDS = /** @type {const} */ ([
  { name: "-Inf", counts: "neg_inf_counts", style: "neg-inf", symbol: "triangle-down" },
  { name: "+Inf", counts: "pos_inf_counts", style: "pos-inf", symbol: "triangle-up" },
  { name: "NaN", counts: "nan_counts", style: "nan", symbol: "x" },
]);
// A few bad cells are easy to miss, so they get a sign as well as a colour.
const MOST_SIGNS = 40;
export const PREVIEW = { rows: 64, columns: 128 };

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

  // The axes give the tensor's own indices. A vector is wrapped into rows, so its columns are offsets.
  const varying = axes.flatMap((axis, number) => (axis.length > 1 ? number : []));
  const wrapped = varying.length < 2 && rows.length > 2;
  /** @param {number[]} edges @param {(cell: number) => number[]} indexOf @param {number} most */
  const ticks = (edges, indexOf, most) => {
    const cells = someOf(edges.length - 1, most);
    return { tickvals: cells.map((cell) => edges[cell]), ticktext: cells.map((cell) => indexOf(cell).join(", ")) };
  };
  /** @param {number[]} index @param {number[]} numbers */
  const along = (index, numbers) => numbers.map((number) => index[number]);
  const [lastAxis, leading] = [varying.slice(-1), wrapped ? varying : varying.slice(0, -1)];
  const across = ticks(
    columns,
    (column) => along(corner(0, column), lastAxis).map((index) => index - (wrapped ? corner(0, 0)[lastAxis[0]] : 0)),
    8,
  );
  const down = ticks(rows, (row) => along(corner(row, 0), leading), 8);
  const titled = (/** @type {number[]} */ numbers) => ({ text: numbers.length ? `axis ${numbers.join(", ")}` : "" });

  /** @returns {Figure} */
  const figure = () => ({
    data: [
      {
        ...{
          ...cellsAt(x, y),
          // Scaled, since plotly.js overflows near the range of a double.
          z: values.map((line) => line.map((value) => value && value / largest)),
          zmin: -1,
          zmax: 1,
          hoverinfo: "text",
          hovertext: /** @type {never} */ (text),
        },
        colorscale: [
          [0, colour("negative")],
          [0.5, colour("zero")],
          [1, colour("positive")],
        ],
        colorbar: {
          thickness: 8,
          outlinewidth: 0,
          tickvals: [-1, 0, 1],
          ticktext: [-largest, 0, largest].map((value) => format.number(value, 3)),
        },
      },
      ...present.flatMap((kind) => overlay(kind, preview[kind.counts], x, y, text)),
    ],
    layout: {
      hoverdistance: 6,
      xaxis: {
        showgrid: false,
        range: [x[0], x.at(-1)],
        ...across,
        title: wrapped ? { text: "offset" } : titled(lastAxis),
      },
      yaxis: { showgrid: false, range: [y.at(-1), y[0]], ...down, title: titled(leading) },
    },
  });
  const plot = chart("Heat map of the values", figure, async (point) => {
    const [row, column] = /** @type {number[]} */ (/** @type {unknown} */ (point.customdata ?? point.pointIndex));
    if (position(row, column) >= size) return;
    const query = { ...PREVIEW, slice: page.parameter("slice"), cell: `${row},${column}` };
    /** @type {Api.Found | void} */
    const found = reduced ? await get(`tensors/${tensor.id}/preview/cell`, query).catch(toast) : undefined;
    const index = found?.element ? absolute(axes, found.element.index) : corner(row, column);
    if (plot.isConnected) page.go({ at: index.join() }, "replace");
  });
  const layout = `${format.counted(rows.at(-1) ?? 0, "row")} of ${format.count(width)}`;
  const how = reduced
    ? `${layout}. A cell shows any NaN or Inf in it, or else its value of largest magnitude.`
    : layout;
  const legend = present.toReversed().map((kind) => h("span", `key ${kind.style}`, kind.name));
  return [plot, h("footer", "", legend, muted(how))];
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
    (many, bin) => `${format.apart(edges[bin], edges[bin + 1]).join(" to ")}<br>${format.count(many)}`,
  );
  // On a linear scale a few outliers would vanish beside the bulk.
  const logarithmic = Math.max(...counts) > 100 * Math.min(...counts.filter(Boolean));
  const marks = [0, 1, 2, 3].map((part) => Math.round((part * counts.length) / 3));
  let digits = 3;
  while (digits < 17 && new Set(marks.map((at) => format.number(edges[at], digits))).size < marks.length) digits++;
  return chart("Histogram of the finite values", () => ({
    data: [
      {
        type: "bar",
        // By number, since plotly.js overflows near the range of a double.
        x: counts.map((_, bin) => bin + 0.5),
        y: counts,
        hovertext: text,
        hoverinfo: "text",
        marker: { color: colour("accent"), line: { width: 0 } },
      },
    ],
    layout: {
      bargap: 0.08,
      margin: { l: 44, r: 36, t: 12, b: 32 },
      hovermode: "x",
      xaxis: {
        showgrid: false,
        ticks: "outside",
        tickangle: 0,
        tickvals: marks,
        ticktext: marks.map((at) => format.number(edges[at], digits)),
      },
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
