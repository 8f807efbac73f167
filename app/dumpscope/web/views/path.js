// The way that a bad value took, as a small graph from left to right.

import { toTensor } from "../core/addresses.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { scrolling } from "../parts/layout.js";

const BOX = { width: 118, height: 58, across: 146, down: 70 };

/** Each node goes one column after its latest producer. @param {Api.Path} path */
function places({ nodes, edges }) {
  /** @type {{column: number, row: number}[]} */
  const placed = [];
  for (const [index, node] of nodes.entries()) {
    const producers = edges.filter((edge) => edge.consumer === index).flatMap((edge) => placed[edge.producer] ?? []);
    const unconnected = node.state === "before" ? -1 : (placed.at(-1)?.column ?? -1);
    const column = 1 + (producers.length ? Math.max(...producers.map((each) => each.column)) : unconnected);
    // An edge that skips columns needs its row free in between.
    const skipping = producers.filter((each) => each.column < column - 1);
    const taken = (/** @type {number} */ row) =>
      placed.some(
        (other) =>
          other.row === row &&
          (other.column === column || skipping.some((from) => other.column > from.column && other.column < column)),
      );
    let row = producers.find((each) => each.column === column - 1)?.row ?? 0;
    while (taken(row)) row++;
    placed.push({ column, row });
  }
  return placed.map(({ column, row }) => ({ x: column * BOX.across, y: row * BOX.down }));
}

/** @param {string} tag @param {Record<string, string | number>} attributes */
function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}

/** @param {number} dump @param {Api.Path} path */
export function pathGraph(dump, path) {
  const at = places(path);
  const width = Math.max(...at.map(({ x }) => x)) + BOX.width;
  const height = Math.max(...at.map(({ y }) => y)) + BOX.height;
  const lines = svg("svg", { width, height, "aria-hidden": "true" });
  for (const { producer, consumer } of path.edges) {
    const [x1, y1] = [at[producer].x + BOX.width, at[producer].y + BOX.height / 2];
    const [x2, y2] = [at[consumer].x - 1, at[consumer].y + BOX.height / 2];
    const bend = x1 + (BOX.across - BOX.width);
    const d = `M${x1},${y1} C${x1 + 14},${y1} ${bend - 22},${y2} ${bend - 6},${y2} H${x2} m-5,-3 l5,3 l-5,3`;
    lines.append(svg("path", { d, class: path.nodes[producer].state }));
  }
  const boxes = path.nodes.map((node, index) => {
    const title = node.op_type && node.op_type !== "Parameter" ? node.op_type : format.splitName(node.node)[1];
    const box = h(
      "a",
      {
        class: `step ${node.state}`,
        href: toTensor(dump, node.tensor),
        title: [node.node, node.holds, node.source?.code].join("\n"),
      },
      h("strong", "", node.state === "origin" && "Origin: ", title),
      h("span", "holds", node.holds || (node.state === "absorbed" ? "finite again" : "finite")),
      h("small", "", format.placeOf({ ...node, source: node.library_source ?? node.source })),
    );
    Object.assign(box.style, {
      left: `${at[index].x}px`,
      top: `${at[index].y}px`,
      width: `${BOX.width}px`,
      height: `${BOX.height}px`,
    });
    return box;
  });
  return scrolling("padded", h("div", `graph${path.inferred ? " inferred" : ""}`, lines, boxes));
}
