// Tensors in execution order: those of one step, or of one node.

import { get } from "../core/api.js";
import * as format from "../core/format.js";
import { field, form, input, rangesIn, select, submitButton } from "../parts/forms.js";
import { eventsOf } from "../parts/jobs.js";
import { card, empty, muted, pager, table } from "../parts/layout.js";
import { health, nodeLink, tensorLink } from "../parts/names.js";

/** @import { Page } from "../core/page.js" */

const FILTERS = ["iteration", "rank", "node", "role"];
/** @type {[string, string][]} */
export const ROLES = ["", "activation", "gradient", "weight", "optimizer_state", "input", "constant"].map((role) => [
  role,
  role.replace("_", " ") || "any",
]);

/** @param {Page} page @param {number} dump */
export function tensorsView(page, dump) {
  const filters = page.region({
    parameters: FILTERS,
    load: async () => null,
    draw: () =>
      form(
        "inline toolbar",
        async (values) =>
          page.go({
            ...values,
            iteration: rangesIn(values, "iteration", "iteration"),
            rank: rangesIn(values, "rank", "rank"),
            cursor: "",
          }),
        field(
          "Iterations",
          input("iteration", { value: page.parameter("iteration"), placeholder: "all, or 100-200", size: 13 }),
        ),
        field("Ranks", input("rank", { value: page.parameter("rank"), placeholder: "all, or 0,2", size: 10 })),
        field(
          "Node",
          input("node", {
            value: page.parameter("node"),
            placeholder: "part of a name, or a pattern with *",
            size: 36,
          }),
        ),
        field("Role", select("role", ROLES, page.parameter("role"))),
        submitButton("Filter"),
      ),
  });
  const query = () => {
    const { node, ...others } = Object.fromEntries(FILTERS.map((name) => [name, page.parameter(name)]));
    return { ...others, [/[*?]/.test(node) ? "node" : "search"]: node };
  };
  return [filters, card("Tensors", muted("in execution order"), tensorList(page, dump, FILTERS, query))];
}

/** @param {Page} page @param {number} dump @param {string[]} parameters @param {() => import("../core/api.js").Query} query */
export function tensorList(page, dump, parameters, query) {
  return page.region({
    parameters: [...parameters, "cursor"],
    events: eventsOf(dump),
    load: async (signal) => {
      /** @type {Api.Page<Api.Tensor>} */
      const { items, next } = await get(
        `dumps/${dump}/tensors`,
        { limit: 200, include: "summary", cursor: page.parameter("cursor"), ...query() },
        signal,
      );
      return { items, next };
    },
    draw: ({ items, next }) => {
      if (!items.length) return empty("No tensors", "None that matches was dumped.");
      /** @type {Parameters<typeof table<Api.Tensor>>[1]} */
      const columns = [
        ["Node", (tensor) => nodeLink(dump, tensor, tensor), "fill"],
        ["Tensor", tensorLink],
        ["Iteration", (tensor) => format.iteration(tensor.iteration, tensor), "numeric"],
        ["Rank", (tensor) => tensor.rank, "numeric"],
        ["Type", (tensor) => tensor.dtype],
        ["Shape", (tensor) => format.shape(tensor.shape)],
        ["Min", (tensor) => format.figure(tensor.summary, "min", tensor.dtype), "numeric"],
        ["Max", (tensor) => format.figure(tensor.summary, "max", tensor.dtype), "numeric"],
        ["Values", (tensor) => health(tensor.summary)],
      ];
      return [table(items, query().node_id ? columns.slice(1) : columns), pager(page, "cursor", next)];
    },
  });
}
