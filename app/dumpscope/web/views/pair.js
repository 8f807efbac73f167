// One pair of a comparison: left, right and their difference side by side, around the worst element.

import { toDump, toTensor } from "../core/addresses.js";
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { card, facts, muted, notice, table } from "../parts/layout.js";
import { breakable, health } from "../parts/names.js";
import { steppers, valuesOf, valuesTable, windowOf } from "./tensor-values.js";

/** @import { Page } from "../core/page.js" */
/** @import { Value } from "./tensor-values.js" */

const [ROWS, COLUMNS] = [12, 4];

/** The address of a pair. Without `at`, it opens at the first NaN or Inf that the sides differ in. @param {number} dump @param {number} job @param {Pick<Api.Pair, "left" | "right" | "metrics">} pair */
export function toPair(dump, job, { left, right, metrics }) {
  const at = metrics?.non_finite_mismatches ? null : metrics?.max_abs_error_at?.join();
  return toDump(dump, "compare/pair", { job, left: left?.id, right: right?.id, at });
}

/** @param {Page} page @param {number} dump */
export function pairView(page, dump) {
  return page.region({
    parameters: ["left", "right"],
    /** @returns {Promise<[Api.Tensor, Api.Stats][]>} */
    load: () =>
      Promise.all(
        ["left", "right"].map((side) => {
          const path = `tensors/${page.id(side)}`;
          return Promise.all([get(path), get(`${path}/stats`)]);
        }),
      ),
    draw: ([[left, ours], [right, theirs]]) => {
      const [scope, last] = format.splitName(left.node);
      const sameShape = left.shape.join() === right.shape.join();
      return [
        h(
          "header",
          "heading",
          h("a", { href: toDump(dump, "compare", { job: page.parameter("job") }) }, "‹ All pairs"),
          scope && h("p", "muted mono", breakable(scope)),
          h("h1", "", last, " ", muted(format.slot(left))),
          facts([
            ["Left", described(left)],
            ["Right, the reference", described(right, left.node)],
          ]),
        ),
        !(left.has_values && right.has_values)
          ? notice("unknown", "The dump has only statistics for this pair, so it has no elements to show.")
          : sameShape
            ? elements(page, left, right, [ours, theirs])
            : notice("warn", "The shapes differ, so no element has a partner. Open each side to see its values."),
        card(
          "Statistics",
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

/** @param {Page} page @param {Api.Tensor} left @param {Api.Tensor} right @param {Api.Stats[]} stats */
function elements(page, left, right, stats) {
  const [ours, theirs] = stats.map((each) => each.first_non_finite.map(({ index, value }) => `${index}=${value}`));
  const apart = [...ours, ...theirs].find((each) => !(ours.includes(each) && theirs.includes(each)));
  return page.region({
    parameters: ["at"],
    load: async (signal) => {
      const view = windowOf(left.shape, "", page.parameter("at") || (apart?.split("=")[0] ?? ""), ROWS, COLUMNS);
      return view && { view, sides: await Promise.all([left, right].map((side) => valuesOf(side, view, signal))) };
    },
    draw: (found) => {
      if (!found) return notice("unknown", "Both sides are empty.");
      const { view, sides } = found;
      const open = (/** @type {Api.Tensor} */ tensor) => [
        h("span", "grow"),
        h("a", { href: toTensor(tensor.dump, tensor.id, { at: view.chosen }) }, "Open the tensor"),
      ];
      const differences = sides[0].map((value, at) => difference(value, sides[1][at]));
      return [
        h("div", "row toolbar", steppers(page, view)),
        h(
          "div",
          "columns three",
          card("Left", open(left), valuesTable(view, sides[0], left.dtype)),
          card("Right", open(right), valuesTable(view, sides[1], right.dtype)),
          card("Difference", muted("left − right"), valuesTable(view, differences, "float64", true)),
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
