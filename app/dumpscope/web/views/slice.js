// A slice as one term for each axis, so that indices within it can be turned into the tensor's own.

import { FieldError } from "../parts/forms.js";

/** @typedef {{start: number, step: number, length: number, kept: boolean}} Axis An integer term does not keep its axis. */

/** @param {string} slice @param {number[]} shape */
export function termsOf(slice, shape) {
  const terms = slice ? slice.split(",").map((term) => term.trim()) : [];
  if (terms.length > shape.length) throw new Error(`The slice has more terms than the tensor has axes. Remove some.`);
  return shape.map((_, axis) => terms[axis] || ":");
}

/** As NumPy reads them. @param {string} slice @param {number[]} shape @returns {Axis[]} */
export function axesOf(slice, shape) {
  return termsOf(slice, shape).map((term, axis) => {
    const size = shape[axis];
    const parts = term.split(":").map((part) => part.trim());
    if (parts.length > 3 || !parts.every((part) => /^([+-]?\d+)?$/.test(part)) || Number(parts[2] || 1) === 0) {
      throw new FieldError(
        `axis${axis}`,
        `Axis ${axis} has "${term}". Write an index such as 3, or a range such as 0:8 or ::2.`,
      );
    }
    const fromEnd = (/** @type {string} */ part) => (Number(part) < 0 ? Number(part) + size : Number(part));
    if (parts.length === 1) {
      const start = fromEnd(term);
      if (start < 0 || start >= size)
        throw new FieldError(
          `axis${axis}`,
          `Axis ${axis} has length ${size}, so ${term} is outside it. Use a smaller index.`,
        );
      return { start, step: 1, length: 1, kept: false };
    }
    const step = Number(parts[2] || 1);
    const [low, high] = step > 0 ? [0, size] : [-1, size - 1];
    const [start, stop] = (step > 0 ? [low, high] : [high, low]).map((end, which) =>
      parts[which] ? Math.min(high, Math.max(low, fromEnd(parts[which]))) : end,
    );
    return { start, step, length: Math.max(0, Math.ceil((stop - start) / step)), kept: true };
  });
}

/** The tensor's index of an element of the slice. @param {Axis[]} axes @param {number[]} index */
export function absolute(axes, index) {
  const rest = [...index];
  return axes.map(({ start, step, kept }) => start + step * (kept ? (rest.shift() ?? 0) : 0));
}

/** The reverse; null for an element outside the slice. @param {Axis[]} axes @param {number[]} index */
export function relative(axes, index) {
  const offsets = axes.map(({ start, step }, axis) => (index[axis] - start) / step);
  const inside = offsets.every((offset, axis) => Number.isInteger(offset) && offset >= 0 && offset < axes[axis].length);
  return inside ? offsets.filter((_, axis) => axes[axis].kept) : null;
}

/** The index of the element at a position in C order. @param {number} position @param {number[]} shape */
export function unravel(position, shape) {
  let rest = position;
  const backwards = shape.toReversed().map((length) => {
    const index = rest % length;
    rest = Math.floor(rest / length);
    return index;
  });
  return backwards.reverse();
}
