// A run over its iterations: its curves, and a map of its layers.

import { toDump } from "../core/addresses.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { colour, NARROW } from "../core/theme.js";
import { cellsAt, chart, label, someOf } from "../parts/chart.js";
import { card, choice, muted } from "../parts/layout.js";
import { lineChart, markAt } from "../parts/lines.js";

/** @import { Page } from "../core/page.js" */
/** @import { Figure } from "../parts/chart.js" */
/** @typedef {{x: number, text: string} | undefined} Mark */

const KINDS = { output: "Outputs", gradient: "Gradients", weight: "Weights" };
const DECADES = 2;
const LONGEST_NAME = NARROW ? 18 : 48;

/** Where the trouble begins. @param {Api.Diagnosis} result @returns {Mark} */
export function markOf({ origin, findings = [] }) {
  if (origin) return origin.iteration === null ? undefined : { x: origin.iteration, text: "origin" };
  return findings.length ? { x: findings[0].iterations[0], text: "finding" } : undefined;
}

/** @param {Api.Plot[]} plots @param {Mark} mark @param {string} subject Tells these charts from others of one title. */
export function plotRow(plots, mark, subject = "") {
  const figures = plots.map(({ title, curves }) => {
    const lines = curves.map(({ name, iterations, mean, low, high }) => ({
      ...{ name, x: iterations, y: mean },
      text: iterations.map((each, at) => {
        const spread = low[at] === high[at] ? "" : ` (${format.number(low[at])} to ${format.number(high[at])})`;
        return `${label(name)}, iteration ${each}<br>${format.number(mean[at])}${spread}`;
      }),
      band: low.some((each, at) => each !== high[at]) ? { low, high } : undefined,
    }));
    const only = lines.length === 1 && title.startsWith("Root") && muted(` ${lines[0].name}`);
    return h(
      "figure",
      "",
      h("figcaption", "", title, only),
      lineChart(`${title} over iterations${subject}`, lines, { mark }),
    );
  });
  return figures.length > 0 && h("div", "plots", figures);
}

/** @param {Api.Trends} trends @param {Mark} mark */
export function trainingCard({ training }, mark) {
  const banded = training.some(({ curves }) => curves.some(({ low, high }) => low.some((v, at) => v !== high[at])));
  const about = banded && muted("The line is the mean, and the band the range, over ranks and nearby iterations.");
  return training.length > 0 && card("Training", about, plotRow(training, mark));
}

/** @param {Page} page @param {number} dump @param {Api.Trends} trends @param {Mark} mark */
export function layersCard(page, dump, { layers }, mark) {
  if (!layers.length) return null;
  // The first that shows a NaN or Inf is where it began.
  const onset = (/** @type {Api.LayerMap} */ map) =>
    Math.min(1e15, ...map.non_finite.map(([, at]) => map.iterations[at]));
  const [first] = layers.toSorted((a, b) => onset(a) - onset(b));
  /** @type {[string, string][]} */
  const kinds = layers.map(({ kind }) => [kind, KINDS[kind]]);
  const map = layers.find(({ kind }) => kind === page.parameter("layers")) ?? first;
  const plot = chart(
    `Map of the layers' ${map.kind}s over iterations`,
    () => figure(map, mark),
    (point) => {
      const [row, column] = /** @type {number[]} */ (/** @type {unknown} */ (point.pointIndex));
      const until = (map.iterations[column + 1] ?? 0) - 1;
      const iteration = until > map.iterations[column] ? `${map.iterations[column]}-${until}` : map.iterations[column];
      location.assign(toDump(dump, "tensors", { iteration, rank: map.rank, node: map.layers[row] }));
    },
  );
  plot.style.height = `${Math.min(460, Math.max(170, 70 + 13 * map.layers.length))}px`;
  return card(
    "Layers",
    [muted(`rank ${map.rank}`), h("span", "grow"), choice(page, "layers", kinds, [], map.kind)],
    plot,
    h(
      "footer",
      "",
      map.non_finite.length > 0 && h("span", "key nan", "NaN or Inf"),
      muted("Each layer's largest magnitude, against its own median. Click a cell for its tensors."),
    ),
  );
}

/** A long name keeps its layer's number, and its end. @param {string} name */
function shortened(name) {
  if (name.length <= LONGEST_NAME) return name;
  const rest = name.replace(/\.(weight|forward)$/, "").replace(/^.*?\.(?=\d+\.)/, "");
  return rest.length > LONGEST_NAME ? `${rest.slice(0, 3)}…${rest.slice(4 - LONGEST_NAME)}` : rest;
}

/** @param {Api.LayerMap} map @param {Mark} mark @returns {Figure} */
function figure({ layers, iterations, values, non_finite }, mark) {
  const bad = new Set(non_finite.map(String));
  const z = values.map((row) => {
    const sizes = row.flatMap((value) => value || []).sort((a, b) => a - b);
    const median = sizes[(sizes.length - 1) >> 1];
    return row.map((value) => (value === null ? null : value ? Math.log10(value / median) : median ? -DECADES : 0));
  });
  const text = values.map((row, down) =>
    row.map((value, across) => {
      const held = bad.has(`${down},${across}`) ? "NaN or Inf" : format.number(value);
      return `${label(layers[down])}<br>iteration ${iterations[across]}<br>${held}`;
    }),
  );
  const edges = (/** @type {unknown[]} */ items) => Array.from({ length: items.length + 1 }, (_, at) => at - 0.5);
  const cells = cellsAt(edges(iterations), edges(layers));
  const [columns, rows] = [someOf(iterations.length, 8), someOf(layers.length, 32)];
  const marked = mark ? iterations.findLastIndex((each) => each <= mark.x) : -1;
  return {
    data: [
      {
        ...{ ...cells, z, zmin: -DECADES, zmax: DECADES, hoverinfo: "text", hovertext: /** @type {never} */ (text) },
        colorscale: [
          [0, colour("negative")],
          [0.5, colour("accent-soft")],
          [1, colour("accent")],
        ],
        colorbar: {
          thickness: 8,
          outlinewidth: 0,
          tickvals: [-2, -1, 0, 1, 2],
          ticktext: ["÷100", "÷10", "1", "×10", "×100"],
        },
      },
      {
        ...{ ...cells, showscale: false, hoverinfo: "skip" },
        z: values.map((row, down) => row.map((_, across) => (bad.has(`${down},${across}`) ? 1 : null))),
        colorscale: [
          [0, colour("nan")],
          [1, colour("nan")],
        ],
      },
    ],
    layout: {
      ...(mark && marked >= 0 && markAt(marked - 0.5, mark.text, marked > iterations.length / 2)),
      xaxis: {
        title: { text: "iteration" },
        showgrid: false,
        tickvals: columns,
        ticktext: columns.map((at) => String(iterations[at])),
      },
      yaxis: {
        showgrid: false,
        autorange: "reversed",
        tickvals: rows,
        ticktext: rows.map((at) => label(shortened(layers[at]))),
      },
    },
  };
}
