// Which element of one side of a pair was compared with which of the other.

import { axesOf, unravel } from "./slice.js";

/** @typedef {ReturnType<typeof asCompared>} Compared */

/**
 * A tensor as the comparison read it: sliced, with its axes in an order, and then flat. Partners have one position.
 * @param {Api.Tensor} tensor @param {string | null} [slice] With a range for each axis. @param {number[] | null} [order]
 */
export function asCompared(tensor, slice, order) {
  const axes = axesOf(slice ?? "", tensor.shape);
  const sequence = order ?? axes.map((_, axis) => axis);
  const lengths = sequence.map((axis) => axes[axis].length);
  return {
    tensor,
    slice: slice ?? "",
    axes,
    /** @param {number[]} index The tensor's own. */
    positionOf: (index) =>
      sequence.reduce((sum, axis) => sum * axes[axis].length + (index[axis] - axes[axis].start) / axes[axis].step, 0),
    /** @param {number} position */
    indexAt: (position) => {
      const offsets = unravel(position, lengths);
      return axes.map(({ start, step }, axis) => start + step * offsets[sequence.indexOf(axis)]);
    },
  };
}

/** What was done to lay the sides over each other; empty if nothing was. @param {Compared[]} sides @param {Api.PairAlignment | null} alignment */
export function alignmentInWords([left, right], alignment) {
  const order = alignment?.right_axes;
  const [ours, theirs] = [left, right].map(({ axes }) => axes.map((axis) => axis.length));
  return [
    left.slice && `the left sliced as [${left.slice}]`,
    right.slice && `the right sliced as [${right.slice}]`,
    order && `the right's axes in the order ${order.join(", ")}`,
    !order && ours.join() !== theirs.join() && "the right reshaped",
  ]
    .filter(Boolean)
    .join(" and ");
}
