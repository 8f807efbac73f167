// A statistic of one node's tensors over iterations, with a line for each rank.

import { toTensor } from "../core/addresses.js";
import { get, getAll, unfinished } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { label } from "../parts/chart.js";
import { field, select } from "../parts/forms.js";
import { eventsOf } from "../parts/jobs.js";
import { badge, empty } from "../parts/layout.js";
import { lineChart } from "../parts/lines.js";
import { readButton } from "../parts/reading.js";

/** @import { Page } from "../core/page.js" */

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
const FIRST_PAGE = 1000;
const MOST_POINTS = 50_000;

/** @param {Page} page @param {Api.Node} node */
export function seriesRegion(page, node) {
  return page.region({
    parameters: ["statistic", "slot"],
    // A long series is too costly to fetch at each step of a job's progress.
    events: (event) => eventsOf(node.dump)(event) && !(event.type === "job" && unfinished(event.data)),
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
            select("statistic", STATISTICS, page.oneOf("statistic", STATISTICS), (statistic) => page.go({ statistic })),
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
          ? seriesChart(node, points, slot, page.oneOf("statistic", STATISTICS))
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
  const path = `nodes/${node.id}/series`;
  const query = {
    statistic: page.oneOf("statistic", STATISTICS),
    rank: page.parameter("rank"),
    graph: node.graphs.length > 1 ? node.graph : null,
  };
  /** @type {Api.Page<Api.Point>} */
  const { items, next } = await get(path, { ...query, io: "output,parameter,input", limit: FIRST_PAGE }, signal);
  const bySlot = Map.groupBy(items, (point) => `${point.io} ${point.slot}`);
  const slots = [...bySlot.keys()];
  const slot = bySlot.has(page.parameter("slot"))
    ? page.parameter("slot")
    : (slots.find((each) => !each.startsWith("input")) ?? slots[0]);
  let points = bySlot.get(slot) ?? [];
  if (next) points = await getAll(path, { ...query, io: points[0].io, slot: points[0].slot }, signal, MOST_POINTS);
  return { slots, slot, points };
}

/** @param {Api.Node} node @param {Api.Point[]} points @param {string} slot @param {string} statistic */
function seriesChart(node, points, slot, statistic) {
  const numbers = [...new Set(points.flatMap((point) => point.iteration ?? []))];
  const [before, last] = [numbers.at(-2), numbers.at(-1) ?? 0];
  // A final model comes a usual step after its checkpoints, and a constant before everything.
  const unnumbered = node.op_type ? (numbers[0] ?? 0) - 1 : last + (before === undefined ? 1 : last - before);
  const x = (/** @type {Api.Point} */ point) => point.iteration ?? unnumbered;
  /** @param {string} name @param {Api.Point[]} some */
  const line = (name, some) => ({
    ...{ name, x: some.map(x), ids: some.map((point) => point.tensor) },
    y: some.map((point) => (typeof point.value === "number" ? point.value : null)),
    text: some.map(
      (point) =>
        `${label(slot)}, ${format.step({ ...point, op_type: node.op_type })}<br>${format.number(point.value)}${point.non_finite ? "<br>holds NaN or Inf" : ""}`,
    ),
  });
  const inOrder = points.toSorted((a, b) => a.rank - b.rank || x(a) - x(b));
  const lines = [...Map.groupBy(inOrder, (point) => point.rank)].map(([rank, some]) => line(`rank ${rank}`, some));
  return lineChart(`${statistic} of ${node.name}, ${slot}, over iterations`, lines, {
    // The statistics leave NaN and Inf out.
    flagged: line(
      "holds NaN or Inf",
      inOrder.filter((point) => point.non_finite),
    ),
    namedEnd: points.some((point) => point.iteration === null)
      ? { x: unnumbered, text: format.iteration(null, node) }
      : undefined,
    legend: true,
    onClick: (point) => location.assign(toTensor(node.dump, Number(point.customdata))),
  });
}
