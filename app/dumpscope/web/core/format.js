// Numbers and places in words.

const NON_FINITE = { NaN: "NaN", Infinity: "+Inf", "-Infinity": "-Inf" };

/**
 * Five significant digits, and all of a modest whole number. What is unknown shows as a dash, never as 0.
 * @param {Api.Float | null | undefined} value @param {number} digits
 */
export function number(value, digits = 5) {
  if (value === null || value === undefined) return "–";
  if (typeof value === "string") return NON_FINITE[value];
  if (!Number.isFinite(value)) return value > 0 ? "+Inf" : value < 0 ? "-Inf" : "NaN";
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e7) return String(value);
  if (size >= 1e-3 && size < 10 ** digits) return String(Number(value.toPrecision(digits)));
  return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
}

/** Two numbers, with as many digits as tell them apart. @param {Api.Float | null} one @param {Api.Float | null} other */
export function apart(one, other) {
  let digits = 5;
  while (digits < 17 && one !== other && number(one, digits) === number(other, digits)) digits++;
  return [number(one, digits), number(other, digits)];
}

/**
 * One figure of a summary. An extreme that has no finite value is the NaN or Inf that the tensor is known to hold.
 * @param {Api.Summary | null | undefined} summary @param {"min" | "max" | "mean" | "sd" | "l2_norm"} name @param {string} dtype
 */
export function figure(summary, name, dtype) {
  const value = summary?.[name];
  if (!summary || (name !== "min" && name !== "max")) return number(value);
  if (value !== null) return dtype.includes("int") && Number.isSafeInteger(value) ? String(value) : number(value);
  const { count: all, has_nan, has_neg_inf, has_pos_inf, neg_inf_count, pos_inf_count } = summary;
  if (all && (name === "min" ? has_neg_inf : neg_inf_count === all)) return "-Inf";
  if (all && (name === "max" ? has_pos_inf : pos_inf_count === all)) return "+Inf";
  return has_nan ? "NaN" : "–";
}

/** @param {number | null} value */
export const count = (value) => (value === null ? "–" : value.toLocaleString("en"));

/** @param {number} value @param {string} noun */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(value, 1)) / 3));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

/** A plain file has no `op_type`, and without a number it is a final model. @param {number | null} value @param {{op_type?: string} | null} [of] */
export const iteration = (value, of) =>
  value === null ? (of?.op_type === "" ? "final" : "constant") : value === -1 ? "init" : String(value);

/** @param {{iteration: number | null, rank: number, op_type?: string, left?: Api.Tensor | null}} at */
export const step = (at) =>
  `${at.iteration === null ? "" : "iteration "}${iteration(at.iteration, at.left ?? at)}, rank ${at.rank}`;

/** Such as "iterations 0-3 and ranks 1". @param {Api.Select} select */
export const selection = (select) =>
  Object.entries(select)
    .flatMap(([what, value]) => (value === null ? [] : `${what} ${value}`))
    .join(" and ");

/** Sorted numbers as "0–3, 7". @param {number[]} numbers */
export function spans(numbers) {
  /** @type {number[][]} */
  const runs = [];
  for (const each of numbers) {
    const run = runs.at(-1);
    if (run && run[0] >= 0 && run[1] === each - 1) run[1] = each;
    else runs.push([each, each]);
  }
  const words = runs.map(([low, high]) => (low === high ? iteration(low) : `${low}–${high}`));
  return (
    (words.length > 4 ? `${words[0]}, ${words[1]} … ${words.at(-1)} (${count(numbers.length)})` : words.join(", ")) ||
    "–"
  );
}

/** @param {number[]} lengths */
export const shape = (lengths) => (lengths.length ? lengths.join(" × ") : "scalar");

/** @param {Api.Frame} frame */
export const place = (frame) => `${frame.file.split(/[/\\]/).at(-1)}:${frame.line}`;

/** A node's source line or, without one, the last part of its name. @param {{node: string, source: Api.Frame | null}} of */
export const placeOf = ({ node, source }) => (source ? place(source) : splitName(node)[1]);

/** @param {Api.Tensor | Api.Point} tensor */
export const slot = (tensor) => `${tensor.io} ${tensor.slot}${tensor.occurrence ? ` #${tensor.occurrence}` : ""}`;

/** A name's scope, and its last part. @param {string} name */
export function splitName(name) {
  const cut = name.lastIndexOf("/") + 1;
  return [name.slice(0, cut), name.slice(cut)];
}
