// One pair of a comparison: left, right and their difference side by side, around the worst element.

import { toDump, toTensor } from "../core/addresses.js";
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { NARROW } from "../core/theme.js";
import { card, facts, muted, notice, table } from "../parts/layout.js";
import { breakable, health, pairStatus } from "../parts/names.js";
import { alignmentInWords, asCompared } from "./pair-alignment.js";
import { absolute } from "./slice.js";
import { columnsThatFit, steppers, valuesAt, valuesTable, windowOf } from "./tensor-values.js";

/** @import { Page } from "../core/page.js" */
/** @import { Compared } from "./pair-alignment.js" */
/** @import { Value } from "./tensor-values.js" */

const ROWS = NARROW ? 6 : 12;
const MOST_COLUMNS = 4;

/** @param {Page} page @param {number} dump */
export function pairView(page, dump) {
  return page.region({
    parameters: ["job", "left"],
    load: async (signal) => {
      /** @type {Api.Tensor} */
      const { id, iteration, rank } = await get(`tensors/${page.id("left")}`, {}, signal);
      /** @type {Api.Page<Api.Pair>} */
      const { items } = await get(`jobs/${page.id("job")}/pairs`, { left_id: id, iteration, rank }, signal);
      const [pair] = items;
      if (!pair?.left || !pair.right) throw new Error("This comparison has no such pair. Check the link.");
      const sides = [
        asCompared(pair.left, pair.alignment?.left_slice),
        asCompared(pair.right, pair.alignment?.right_slice, pair.alignment?.right_axes),
      ];
      /** @type {Api.Stats[]} */
      const stats = await Promise.all(
        sides.map(({ tensor, slice }) => get(`tensors/${tensor.id}/stats`, { slice }, signal)),
      );
      /** @type {Api.Job} */
      const { stale } = await get(`jobs/${page.id("job")}`, {}, signal);
      return { pair, sides, stats, stale };
    },
    draw: ({ pair, sides, stats: [ours, theirs], stale }) => {
      const [left, right] = sides.map((side) => side.tensor);
      const [scope, last] = format.splitName(left.node);
      return [
        h(
          "header",
          "heading",
          h("a", { href: toDump(dump, "compare", { job: page.parameter("job") }) }, "‹ All pairs"),
          scope && h("p", "muted mono", breakable(scope)),
          h("h1", "", breakable(last), " ", muted(format.slot(left))),
          facts([
            ["Status", pairStatus(pair.status)],
            ["Relative L2 error", pair.metrics && format.number(pair.metrics.rel_l2_error)],
            ["Paired by", pair.paired_by],
            ["Left", described(left)],
            ["Right, the reference", described(right, left.node)],
          ]),
        ),
        stale &&
          notice("warn", "A dump has changed since this comparison. The values shown are those of today's files."),
        !(left.has_values && right.has_values)
          ? notice("unknown", "The dump has only statistics for this pair, so it has no elements to show.")
          : pair.status === "shape_mismatch"
            ? notice("warn", "The shapes differ, so no element has a partner. Open each side to see its values.")
            : elements(page, pair, sides, [ours, theirs]),
        card(
          sides.some((side) => side.slice) ? "Statistics of the slices" : "Statistics",
          [muted("left"), health(ours), muted("right"), health(theirs)],
          statistics(ours, theirs, left, right),
        ),
      ];
    },
  });
}

/** @param {Api.Tensor} tensor @param {string} known A name that need not be said again. */
const described = (tensor, known = tensor.node) =>
  h(
    "a",
    { href: toTensor(tensor.dump, tensor.id) },
    [tensor.node !== known && tensor.node, format.step(tensor), tensor.dtype, `shape ${format.shape(tensor.shape)}`]
      .filter(Boolean)
      .join(" · "),
  );

/** The left index of the first NaN or Inf that the sides differ in, or else of the largest error. @param {Api.Pair} pair @param {Compared[]} sides @param {Api.Stats[]} stats */
function worstElement({ metrics }, sides, stats) {
  const [ours, theirs] = sides.map(
    ({ axes, positionOf }, side) =>
      new Map(stats[side].first_non_finite.map(({ index, value }) => [positionOf(absolute(axes, index)), value])),
  );
  const apart = [...ours.keys(), ...theirs.keys()].filter((each) => ours.get(each) !== theirs.get(each));
  if (metrics?.non_finite_mismatches && apart.length) return sides[0].indexAt(Math.min(...apart));
  return metrics?.max_abs_error_at ? absolute(sides[0].axes, metrics.max_abs_error_at) : [];
}

/** @param {Page} page @param {Api.Pair} pair @param {Compared[]} sides @param {Api.Stats[]} stats */
function elements(page, pair, sides, stats) {
  const [left, right] = sides;
  const done = alignmentInWords(sides, pair.alignment);
  return page.region({
    parameters: ["at"],
    load: async (signal) => {
      const chosen = page.parameter("at") || worstElement(pair, sides, stats).join();
      const columns = Math.min(MOST_COLUMNS, ...sides.map(({ tensor }) => columnsThatFit(1 / 3, tensor.dtype)));
      const view = windowOf(left.tensor.shape, left.slice, chosen, ROWS, columns);
      if (!view) return null;
      const partners = view.cells.map((index) => right.indexAt(left.positionOf(index)));
      const values = [valuesAt(left.tensor, view.cells, signal), valuesAt(right.tensor, partners, signal)];
      return { view, partners, values: await Promise.all(values) };
    },
    draw: (found) => {
      if (!found) return notice("unknown", "Both sides are empty.");
      const { view, partners, values } = found;
      const current = view.cells.findIndex((index) => index.join() === view.chosen);
      const open = (/** @type {Compared} */ { tensor }, /** @type {number[][]} */ indices) => [
        h("span", "grow"),
        h("a", { href: toTensor(tensor.dump, tensor.id, { at: indices[current]?.join() }) }, "Open the tensor"),
      ];
      const differences = values[0].map((value, at) => difference(value, values[1][at]));
      return [
        h(
          "div",
          "row toolbar",
          steppers(page, view),
          done && muted(`Compared with ${done}. Rows and columns have the left's indices.`),
        ),
        h(
          "div",
          "columns three",
          card("Left", open(left, view.cells), valuesTable(view, values[0], left.tensor.dtype)),
          card("Right", open(right, partners), valuesTable(view, values[1], right.tensor.dtype, { indices: partners })),
          card(
            "Difference",
            muted("left − right"),
            pair.alignment?.scaled
              ? h(
                  "p",
                  "padded",
                  "A quantised side was compared times its scale. These values are as stored, without it.",
                )
              : valuesTable(view, differences, "float64", { shaded: true }),
          ),
        ),
      ];
    },
  });
}

/** As in the comparison, equal infinities and NaN against NaN do not differ. @param {Value} left @param {Value} right @returns {Value} */
function difference(left, right) {
  if (Array.isArray(left) || Array.isArray(right)) {
    const part = (/** @type {Value} */ value, /** @type {number} */ at) => [value].flat()[at] ?? "0";
    return [0, 1].map((at) => String(difference(part(left, at), part(right, at))));
  }
  if (left === right) return "0";
  const whole = [left, right].every((value) => /^-?\d+$/.test(String(value)));
  return String(whole ? BigInt(left) - BigInt(right) : Number(left) - Number(right));
}

/** @param {Api.Stats} ours @param {Api.Stats} theirs @param {Api.Tensor} left @param {Api.Tensor} right */
function statistics(ours, theirs, left, right) {
  const names = /** @type {const} */ ([
    ["min", "Min"],
    ["max", "Max"],
    ["mean", "Mean"],
    ["sd", "Deviation"],
    ["l2_norm", "L2 norm"],
  ]);
  return table(
    [...names],
    [
      ["Figure", ([, title]) => title],
      ["Left", ([name]) => format.figure(ours, name, left.dtype), "numeric"],
      ["Right", ([name]) => format.figure(theirs, name, right.dtype), "numeric"],
      [
        "Difference",
        ([name]) => {
          const [a, b] = [ours[name], theirs[name]];
          return format.number(typeof a === "number" && typeof b === "number" ? a - b : null);
        },
        "numeric",
      ],
    ],
  );
}
