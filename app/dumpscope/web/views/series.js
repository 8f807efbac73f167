// A statistic of one node's tensors over iterations, with a line for each rank.

import { toTensor } from "../core/addresses.js";
import { get, getAll } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { colour } from "../core/theme.js";
import { chart, label } from "../parts/chart.js";
import { field, select } from "../parts/controls.js";
import { eventsOf } from "../parts/jobs.js";
import { badge, empty } from "../parts/layout.js";
import { readButton } from "../parts/reading.js";

/** @import { Page } from "../core/page.js" */
/** @import { Figure } from "../parts/chart.js" */

/** @type {[string, string][]} */
const STATISTICS = [
  ["l2_norm", "L2 norm"],
  ["abs_max", "Largest magnitude"],
  ["abs_mean", "Mean magnitude"],
  ["mean", "Mean"],
  ["min", "Min"],
  ["max", "Max"],
  ["sd", "Deviation"],
  ["zero_percentage", "Zeros (%)"],
];
const DASHES = /** @type {const} */ (["solid", "dash", "dot", "dashdot"]);
const FIRST_PAGE = 10_000;
const MOST_POINTS = 50_000;

/** @param {Page} page @param {Api.Node} node */
export function seriesRegion(page, node) {
  return page.region({
    parameters: ["statistic", "slot"],
    events: eventsOf(node.dump),
    load: (signal) => load(page, node, signal),
    draw: ({ slots, slot, points }) => {
      if (!slot) return empty("No tensors", "This node is in the graph, and none of its tensors was dumped.");
      const unknown = points.filter(
        (point) => point.non_finite === null || (point.value === null && !point.non_finite),
      ).length;
      const unread = points.some((point) => point.value === null && point.non_finite === null);
      return [
        h(
          "div",
          "inline padded",
          field(
            "Statistic",
            select("statistic", STATISTICS, page.parameter("statistic"), (statistic) => page.go({ statistic })),
          ),
          field(
            "Tensor",
            select(
              "slot",
              slots.map((each) => [each, each]),
              slot,
              (value) => page.go({ slot: value }),
            ),
          ),
          h("span", "grow"),
          h(
            "span",
            "row",
            points.length >= MOST_POINTS && badge("warn", `only the first ${format.count(MOST_POINTS)} tensors`),
            unknown > 0 &&
              badge("unknown", `${format.count(unknown)} of ${format.count(points.length)} unread or unknown`),
            unread && page.writable && readButton("Read them", node.dump, { node: node.name }),
          ),
        ),
        unknown < points.length || points.some((point) => point.value !== null)
          ? chart(
              "The statistic over iterations",
              () => figure(points, slot),
              (point) => location.assign(toTensor(node.dump, Number(point.customdata))),
            )
          : empty(
              "Nothing to draw",
              unread ? "No job has read these tensors yet." : "The dump does not record this statistic.",
            ),
      ];
    },
  });
}

/** The first page names the slots. Of a longer run, only the chosen one is fetched. @param {Page} page @param {Api.Node} node @param {AbortSignal} signal */
async function load(page, node, signal) {
  const [path, statistic] = [`nodes/${node.id}/series`, page.parameter("statistic")];
  /** @type {Api.Page<Api.Point>} */
  const { items, next } = await get(path, { statistic, io: "output,parameter,input", limit: FIRST_PAGE }, signal);
  const bySlot = Map.groupBy(items, (point) => `${point.io} ${point.slot}`);
  const slots = [...bySlot.keys()];
  const slot = bySlot.has(page.parameter("slot"))
    ? page.parameter("slot")
    : (slots.find((each) => !each.startsWith("input")) ?? slots[0]);
  let points = bySlot.get(slot) ?? [];
  if (next) points = await getAll(path, { statistic, io: points[0].io, slot: points[0].slot }, signal, MOST_POINTS);
  return { slots, slot, points };
}

/** @param {Api.Point[]} points @param {string} slot @returns {Figure} */
function figure(points, slot) {
  /** @param {Api.Point[]} some */
  const marks = (some) => ({
    type: /** @type {const} */ ("scatter"),
    x: some.map((point) => point.iteration ?? -1),
    customdata: some.map((point) => point.tensor),
    hovertext: some.map(
      (point) =>
        `${label(slot)}, ${format.step(point)}<br>${format.number(point.value)}${point.non_finite ? "<br>holds NaN or Inf" : ""}`,
    ),
    hoverinfo: /** @type {const} */ ("text"),
  });
  const finite = (/** @type {Api.Point} */ point) => (typeof point.value === "number" ? point.value : null);
  const byRank = [...Map.groupBy(points, (point) => point.rank)];
  const bad = points.filter((point) => point.non_finite);
  const values = points.flatMap((point) => finite(point) ?? []);
  const logarithmic = Math.min(...values) > 0 && Math.max(...values) > 1000 * Math.min(...values);
  const iterations = points.map((point) => point.iteration ?? -1);
  /** @type {Figure["data"]} */
  const lines = byRank.map(([rank, some], index) => ({
    ...marks(some),
    name: `rank ${rank}`,
    y: some.map(finite),
    mode: "lines+markers",
    showlegend: byRank.length <= 8,
    marker: { size: some.length > 100 ? 3 : 6 },
    line: { width: 1.5, color: colour(`series-${index % 3}`), dash: DASHES[index % DASHES.length] },
  }));
  return {
    // The statistics leave NaN and Inf out, so those get a strip of their own above the lines.
    data: [
      ...lines,
      {
        ...marks(bad),
        name: "holds NaN or Inf",
        y: bad.map(() => 0),
        yaxis: "y2",
        mode: "markers",
        marker: { symbol: "x", size: 9, color: colour("nan") },
      },
    ],
    layout: {
      showlegend: true,
      xaxis: {
        title: { text: "iteration" },
        tickformat: "d",
        showgrid: false,
        dtick: Math.max(...iterations) - Math.min(...iterations) < 12 ? 1 : undefined,
      },
      yaxis: { type: logarithmic ? "log" : "linear", domain: [0, bad.length ? 0.88 : 1] },
      yaxis2: { domain: [0.9, 1], visible: false, fixedrange: true },
    },
  };
}
