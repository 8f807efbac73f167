// One node: where it came from, its neighbours, and its tensors over the run.

import { toDump } from "../core/addresses.js";
import { ApiError, get } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { FieldError, form, input, select } from "../parts/forms.js";
import { badge, card, empty, facts, muted, notice, table } from "../parts/layout.js";
import { breakable, forwardLink, nodeLink, sourceCode, traceInWords } from "../parts/names.js";
import { readButton } from "../parts/reading.js";
import { seriesRegion } from "./series.js";
import { tensorList } from "./tensors.js";

/** @import { Page } from "../core/page.js" */

/** @param {Page} page @param {number} dump @param {(node: Api.Node) => void} onShown */
export function nodeRegion(page, dump, onShown) {
  return page.region({
    parameters: ["node", "rank", "graph", "iteration"],
    events: (event) =>
      event.dump === dump && event.type === "job" && !event.data.following && event.data.state === "succeeded",
    /** @returns {Promise<Api.Node | null>} */
    load: async (signal) => {
      if (!page.parameter("node")) return null;
      const path = `nodes/${page.id("node")}`;
      const [rank, graph, iteration] = ["rank", "graph", "iteration"].map((name) => page.parameter(name));
      /** @type {Api.Node} */
      const node = await get(path, { rank, graph, iteration, prefer_non_finite: true }, signal).catch((error) => {
        // A neighbour, such as a constant, need not be in the graph or the iteration that the link came from.
        if (error instanceof ApiError && error.status === 404 && (graph || iteration))
          return get(path, { rank }, signal);
        throw error;
      });
      if (node.dump !== dump) location.replace(toDump(node.dump, "nodes", Object.fromEntries(page.query)));
      return node;
    },
    draw: (node) => {
      if (!node)
        return h(
          "div",
          "card",
          empty("Pick a node", "Open a scope, or press ", h("kbd", "", "/"), " to search by name or source line."),
        );
      onShown(node);
      return [
        heading(page, node),
        card(
          "Source",
          node.source &&
            h(
              "a",
              { href: toDump(dump, "nodes", { node: node.id, search: format.place(node.source) }) },
              "All nodes of this line",
            ),
          h("div", "padded stack", provenance(node)),
        ),
        h(
          "div",
          "columns",
          neighbours(page, "Producers", node, node.producers),
          neighbours(page, "Consumers", node, node.consumers),
        ),
        card("Over the run", null, seriesRegion(page, node)),
        card(
          "Tensors",
          null,
          tensorList(page, node.dump, [], () => ({ node_id: node.id, rank: page.parameter("rank"), limit: 30 })),
        ),
      ];
    },
  });
}

/** @param {Page} page @param {Api.Node} node */
function heading(page, node) {
  const [scope, last] = format.splitName(node.name);
  /** @param {"rank" | "graph"} name @param {number[]} numbers */
  const picker = (name, numbers) => {
    if (numbers.length < 2) return node[name];
    /** @type {[string, string][]} */
    const options = numbers.map((each) => [String(each), String(each)]);
    if (name === "rank") options.unshift(["", "all"]);
    const current = name === "rank" ? page.parameter(name) : String(node.graph);
    const box = select(name, options, current, (value) =>
      page.go({ graph: "", iteration: "", cursor: "", [name]: value }),
    );
    return Object.assign(box, { ariaLabel: name });
  };
  const iteration = form(
    "",
    async (values) => {
      if (values.iteration && !node.iterations.map(String).includes(values.iteration))
        throw new FieldError("iteration", `It was dumped at ${format.spans(node.iterations)}.`);
      page.go(values);
    },
    h("label", "", input("iteration", { value: node.iteration, class: "short", "aria-label": "Iteration" })),
  );
  iteration.onchange = () => iteration.requestSubmit();
  return h(
    "header",
    "heading",
    scope && h("p", "muted mono", breakable(scope)),
    h("h1", "", breakable(last)),
    facts([
      ["Operation", node.op_type],
      ["Role", node.role],
      ["Net", node.net],
      ["Rank", picker("rank", node.ranks)],
      ["Graph", picker("graph", node.graphs)],
      ["Iteration", node.iterations.length > 1 && iteration],
      ["Inside", node.parent],
      [
        "Arguments",
        Object.entries(node.arguments)
          .map(([slot, value]) => `input ${slot} = ${value}`)
          .join(", "),
      ],
    ]),
  );
}

/** @param {Api.Node} node */
function provenance(node) {
  const details = facts([
    [
      "Backward pass of",
      node.forward.length > 0 &&
        node.forward.map((each) => [forwardLink(node.dump, each, node), stack("Forward stack", each.stack)]),
    ],
    ["Trace", node.trace && traceInWords(node.trace)],
  ]);
  return [
    node.source
      ? sourceCode(node.source)
      : notice("unknown", "The dump records no line of your own code for this node."),
    details.hasChildNodes() && h("div", "listed", details),
    stack("Stack", node.stack),
  ];
}

/** @param {string} title @param {Api.Frame[]} frames */
function stack(title, frames) {
  const rows = frames.map((frame) =>
    h(
      "li",
      "",
      h("small", "", breakable(`${frame.file}:${frame.line}`), frame.function && ` in ${frame.function}`),
      h("code", "", frame.code),
    ),
  );
  return (
    frames.length > 0 &&
    h("details", "", h("summary", "", `${title}, innermost first (${frames.length})`), h("ol", "frames", rows))
  );
}

/** @param {Page} page @param {string} title @param {Api.Node} node @param {Api.Link[]} links */
function neighbours(page, title, node, links) {
  const { dump, rank, iteration, edges_inferred: inferred, edges_unread: unread } = node;
  const site = { rank: page.parameter("rank") || node.ranks[0] !== rank ? rank : null, graph: node.graph, iteration };
  const list = links.length
    ? table(links, [
        ["Node", (link) => nodeLink(dump, link, site), "fill"],
        ["Out → in", (link) => `${link.output_slot} → ${link.input_slot}`, "numeric"],
      ])
    : !unread &&
      h("p", "padded", muted(inferred ? "No dumped tensor of this iteration matches." : "None that the dump shows."));
  const when = rank !== null && iteration !== null && muted(format.step({ iteration, rank }));
  const read = page.writable && readButton("Read it", dump, { iterations: iteration, ranks: rank });
  return card(
    title,
    [when, inferred && badge("warn", "inferred")],
    h("div", "bounded", list),
    unread && h("footer", "", muted("Not known in full until this iteration is read."), read),
  );
}
