// What a comparison says besides its verdict: the largest errors, a checkpoint's layers, and what was not compared.

import { toDump, toPair } from "../core/addresses.js";
import { send } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { action } from "../parts/controls.js";
import { card, facts, muted, table } from "../parts/layout.js";
import { breakable, name, pairStatus } from "../parts/names.js";

const MOST_WORST = 5;

/** @param {Api.PairSummary} pair */
const errorOf = ({ basis, error }) =>
  `${basis === "statistics" && error !== "Infinity" ? "≥ " : ""}${format.number(error)}`;

/** @param {Api.Job} job @param {Api.PairSummary} pair */
const pairLink = (job, { node, io, slot, left_id }) =>
  name(io === "output" && slot === "0" ? node : `${node} ${io} ${slot}`, toPair(job, left_id));

/** @param {Api.Job} job @param {Api.Comparison} result */
export function finalOutput(job, { final }) {
  if (!final) return null;
  const measured = final.status === "identical" ? "is identical" : `has a relative error of ${errorOf(final)}`;
  const extent = final.basis === "statistics" && !final.error ? "has the same statistics" : measured;
  return h(
    "p",
    "",
    "The ",
    h("a", { href: toPair(job, final.left_id), title: final.node }, "final output"),
    ` ${extent}.`,
  );
}

/** @param {Api.Job} job @param {Api.Comparison} result */
export function largestErrors(job, { worst = [] }) {
  const rows = table(worst.slice(0, MOST_WORST), [
    ["Pair", (pair) => pairLink(job, pair), "fill"],
    ["Iteration", (pair) => pair.iteration !== null && format.iteration(pair.iteration), "numeric"],
    ["Relative L2", errorOf, "numeric"],
    ["Status", (pair) => pairStatus(pair.status)],
  ]);
  rows.classList.add("bounded");
  return worst.length > 0 && card("Largest errors", null, rows);
}

/** @param {Api.Job} job @param {Api.Comparison} result */
export function changedLayers(job, { layers = [] }) {
  const changed = layers.filter((each) => each.changed || each.left_only || each.right_only);
  if (!changed.length) return null;
  const rows = table(changed, [
    ["Layer", (layer) => name(layer.name)],
    ["Identical", (layer) => layer.identical || "", "numeric"],
    ["Changed", (layer) => layer.changed || "", "numeric"],
    ["Only left", (layer) => layer.left_only || "", "numeric"],
    ["Only right", (layer) => layer.right_only || "", "numeric"],
    ["Changed most", ({ worst }) => worst && pairLink(job, worst), "fill"],
    ["Relative L2", ({ worst }) => worst && errorOf(worst), "numeric"],
  ]);
  rows.classList.add("bounded");
  return card("Layers that differ", muted(`${format.count(changed.length)} of ${format.count(layers.length)}`), rows);
}

/** @param {Api.Job} job @param {Api.Comparison} result @param {boolean} writable */
export function notCompared(
  job,
  { misshaped = [], left_only = [], right_only = [], suggested_mapping = {} },
  writable,
) {
  const lines = (/** @type {import("../core/dom.js").Child[]} */ items) =>
    items.length > 0 && items.map((item) => h("div", "", item));
  const names = (/** @type {string[]} */ nodes) => lines(nodes.map((node) => h("code", "", breakable(node))));
  const lists = facts([
    ["Shapes differ", lines(misshaped.map((pair) => [pairLink(job, pair), muted(pair.note)]))],
    ["Only left", names(left_only)],
    ["Only right", names(right_only)],
  ]);
  const rows = Object.entries(suggested_mapping);
  const again = async () => {
    const mapping = { ...job.request.mapping, ...suggested_mapping };
    /** @type {Api.Job} */
    const next = await send("POST", "comparisons", { ...job.request, mapping });
    location.assign(toDump(job.dump, "compare", { job: next.id }));
  };
  const suggestion = rows.length > 0 && [
    h("p", "", "This mapping would probably pair them. Check it first."),
    h("div", "", lines(rows.map(([left, right]) => h("code", "", breakable(left), " → ", breakable(right))))),
    writable && h("div", "row", action("Compare with this mapping", again, "primary")),
  ];
  return (
    (lists.hasChildNodes() || suggestion) &&
    card("Not compared", muted("up to ten of each kind"), h("div", "padded stack", lists, suggestion))
  );
}
