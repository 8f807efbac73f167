// Figures over iterations, as lines.

import * as format from "../core/format.js";
import { colour } from "../core/theme.js";
import { chart, label } from "./chart.js";

/** @import { Figure, OnClick } from "./chart.js" */
/**
 * @typedef {object} Line
 * @property {string} name
 * @property {number[]} x
 * @property {(number | null)[]} y
 * @property {string[]} text For each point.
 * @property {number[]} [ids] What a click is told.
 * @property {{low: (number | null)[], high: (number | null)[]}} [band]
 *
 * @typedef {object} Options
 * @property {Omit<Line, "y">} [flagged] Points that have no place on the axis, and get a strip above it.
 * @property {{x: number, text: string}} [mark]
 * @property {{x: number, text: string}} [namedEnd] A place that is no iteration.
 * @property {boolean} [legend]
 * @property {OnClick} [onClick]
 */

const COLOURS = 8;
const DASHES = /** @type {const} */ (["solid", "dash", "dot", "dashdot"]);
const MOST_IN_A_ROW = 5;
// plotly.js overflows on an axis that nears the range of a double.
const LARGEST = 1e300;

/** @param {string} description @param {Line[]} lines @param {Options} options */
export function lineChart(description, lines, options = {}) {
  const element = chart(description, () => figure(description, lines, options), options.onClick);
  if (lines.length > COLOURS) element.className = "tall"; // for its legend
  return element;
}

/** @param {(number | null)[]} values */
function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) if (value !== null) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}

/** A vertical line with a word beside it. @param {number} x @param {string} text @param {boolean} toTheLeft @returns {Figure["layout"]} */
export const markAt = (x, text, toTheLeft) => ({
  shapes: [
    {
      type: "line",
      x0: x,
      x1: x,
      yref: "paper",
      y0: 0,
      y1: 1,
      line: { color: colour("nan"), width: 1.5, dash: "dot" },
    },
  ],
  annotations: [
    {
      ...{ x, yref: "paper", y: 1, yanchor: "top", showarrow: false, text: label(text) },
      ...{ xanchor: toTheLeft ? "right" : "left", xshift: toTheLeft ? -3 : 3 },
      font: { color: colour("bad") },
    },
  ],
});

/** @param {string} description @param {Line[]} lines @param {Options} options @returns {Figure} */
function figure(description, lines, { flagged, mark, namedEnd, legend = lines.length > 1 }) {
  const [low, high] = extent(lines.flatMap(({ y, band }) => [y, band?.low ?? [], band?.high ?? []].flat()));
  const [first, last] = extent([...lines, ...(mark ? [{ x: [mark.x] }] : [])].flatMap(({ x }) => x));
  const unit = Math.max(high, -low) > LARGEST ? LARGEST : 1;
  const scaled = (/** @type {(number | null)[]} */ values) => values.map((value) => value && value / unit);
  const marks = (/** @type {Omit<Line, "y">} */ { name, x, ids, text }) => ({
    ...{ type: /** @type {const} */ ("scatter"), name: label(name), x, customdata: ids },
    ...{ hovertext: text, hoverinfo: /** @type {const} */ ("text") },
  });
  /** @type {Figure["data"]} */
  const data = lines.flatMap((line, index) => {
    const color = colour(`series-${index % COLOURS}`);
    /** @type {Figure["data"][number]} */
    const edge = { x: line.x, mode: "lines", line: { width: 0 }, hoverinfo: "skip", showlegend: false };
    const fillcolor = color.replace("rgb(", "rgba(").replace(")", ", 0.2)");
    const dash = DASHES[Math.floor(index / COLOURS) % DASHES.length];
    /** @type {Figure["data"]} */
    const band = line.band
      ? [
          { ...edge, y: scaled(line.band.low) },
          { ...edge, y: scaled(line.band.high), fill: "tonexty", fillcolor },
        ]
      : [];
    const marker = { size: line.x.length > 100 ? 2 : line.x.length > 30 ? 3 : 6 };
    return [
      ...band,
      { ...marks(line), y: scaled(line.y), mode: "lines+markers", marker, line: { width: 1.5, color, dash } },
    ];
  });
  const strip = flagged?.x.length ? flagged : null;
  if (strip) {
    const marker = { symbol: "x", size: 9, color: colour("nan") };
    data.push({ ...marks(strip), y: strip.x.map(() => 0), yaxis: "y2", mode: "markers", marker });
  }
  const numbered = namedEnd && [...new Set(lines.flatMap(({ x }) => x))].filter((x) => x !== namedEnd.x);
  const ticks = numbered?.filter((_, index) => index % Math.ceil(numbered.length / 8) === 0);
  return {
    data,
    layout: {
      uirevision: description,
      showlegend: legend,
      ...(data.filter((each) => each.name).length > MOST_IN_A_ROW && { legend: { x: 1.01, y: 1, font: { size: 10 } } }),
      ...(mark && markAt(mark.x, mark.text, mark.x - first > last - mark.x)),
      xaxis: {
        ...{ title: { text: "iteration" }, tickformat: "d", showgrid: false, dtick: last - first < 12 ? 1 : undefined },
        ...(namedEnd &&
          ticks && {
            tickvals: [...ticks, namedEnd.x],
            ticktext: [...ticks.map((x) => format.iteration(x)), namedEnd.text],
          }),
      },
      yaxis: {
        type: low > 0 && high > 1000 * low ? "log" : "linear",
        // By itself, plotly.js would give a constant line a range of one to each side.
        ...(low === high && low !== 0 && { range: [0, (2 * low) / unit].sort((a, b) => a - b) }),
        domain: [0, strip ? 0.88 : 1],
        ...(unit > 1 && { title: { text: `× ${format.number(unit)}` } }),
      },
      // An axis with no points would still cover its strip.
      ...(strip && { yaxis2: { domain: [0.9, 1], visible: false, fixedrange: true } }),
    },
  };
}
