// Numbers and places in words.

const NON_FINITE = { NaN: "NaN", Infinity: "+Inf", "-Infinity": "-Inf" };

/** Five significant digits. What is unknown shows as a dash, never as 0. @param {Api.Float | null | undefined} value */
export function number(value) {
  if (value === null || value === undefined) return "–";
  if (typeof value === "string") return NON_FINITE[value];
  const size = Math.abs(value);
  if (size === 0 || (size >= 1e-3 && size < 1e5)) return String(Number(value.toPrecision(5)));
  return value.toExponential(4).replace(/\.?0*e\+?/, "e");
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

/** @param {number | null} value */
export const iteration = (value) => (value === null ? "constant" : value === -1 ? "init" : String(value));

/** @param {{iteration: number | null, rank: number}} at */
export const step = (at) => `${at.iteration === null ? "" : "iteration "}${iteration(at.iteration)}, rank ${at.rank}`;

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
