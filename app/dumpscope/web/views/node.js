// One node: where it came from, its neighbours, and its tensors over the run.

import { toDump } from "../core/addresses.js";
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { select } from "../parts/controls.js";
import { badge, card, empty, facts, muted, notice, table } from "../parts/layout.js";
import { breakable, forwardLink, nodeLink, sourceCode, traceInWords } from "../parts/names.js";
import { seriesRegion } from "./series.js";
import { tensorList } from "./tensors.js";

/** @import { Page } from "../core/page.js" */

/** @param {Page} page @param {number} dump @param {(node: Api.Node) => void} onShown */
export function nodeRegion(page, dump, onShown) {
  return page.region({
    parameters: ["node", "rank", "graph"],
    /** @returns {Promise<Api.Node | null>} */
    load: async (signal) => {
      const id = page.parameter("node");
      return id
        ? get(`nodes/${Number(id)}`, { rank: page.parameter("rank"), graph: page.parameter("graph") }, signal)
        : null;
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
          neighbours("Producers", node, node.producers),
          neighbours("Consumers", node, node.consumers),
        ),
        card("Over the run", null, seriesRegion(page, node)),
        card(
          "Tensors",
          null,
          tensorList(page, node.dump, [], () => ({ node_id: node.id, limit: 30 })),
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
    const box = select(
      name,
      numbers.map((each) => [each, String(each)]),
      String(node[name]),
      (value) => page.go({ graph: "", [name]: value }),
    );
    return Object.assign(box, { ariaLabel: name });
  };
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
        node.forward.map((each) => [forwardLink(node.dump, each, node.rank), stack("Forward stack", each.stack)]),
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

/** @param {string} title @param {Api.Node} node @param {Api.Link[]} links */
function neighbours(title, node, links) {
  const list = links.length
    ? table(links, [
        ["Node", (link) => nodeLink(node.dump, link, node.rank), "fill"],
        ["Out → in", (link) => `${link.output_slot} → ${link.input_slot}`, "numeric"],
      ])
    : h("p", "padded", muted("None that the dump shows."));
  return card(title, node.edges_inferred && badge("warn", "inferred"), h("div", "bounded", list));
}
