// Nodes, tensors and source lines, as every view shows them.

import { toNode, toTensor } from "../core/addresses.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { badge, facts, scrolling } from "./layout.js";

/** Lets a long name wrap between its parts. @param {string} text */
export const breakable = (text) => text.split(/(?<=[/.])/).map((part) => [part, h("wbr")]);

/** On one line: the last part in full, and as much of the scope's end as fits. @param {string} full @param {string} [href] */
export function name(full, href) {
  const [scope, last] = format.splitName(full);
  const parts = [scope && h("span", "scope", h("bdi", "", scope)), h("span", "last", last)];
  return h(href ? "a" : "span", { class: "name", href, title: full }, parts);
}

/** @typedef {{rank?: number | null, graph?: number | null, iteration?: number | null}} Site Where a node ran. */

/** @param {Site} site */
export const siteOf = ({ rank, graph, iteration }) => ({ rank, graph, iteration });

/** @param {number} dump @param {{node: string, node_id: number}} of @param {Site} site */
export const nodeLink = (dump, of, site) => name(of.node, toNode(dump, of.node_id, siteOf(site)));

/** @param {Api.Tensor} tensor */
export const tensorLink = (tensor) => h("a", { href: toTensor(tensor.dump, tensor.id) }, format.slot(tensor));

/** Finite only when the summary says so. @param {Api.Summary | null | undefined} summary */
export function health(summary) {
  if (!summary) return badge("unknown", "unread");
  if (!summary.count) return badge("unknown", "empty");
  /** @type {[string, boolean | null, number | null][]} */
  const kinds = [
    ["NaN", summary.has_nan, summary.nan_count],
    ["+Inf", summary.has_pos_inf, summary.pos_inf_count],
    ["-Inf", summary.has_neg_inf, summary.neg_inf_count],
  ];
  const held = kinds.filter(([, has]) => has).map(([kind, , many]) => (many ? `${format.count(many)} ${kind}` : kind));
  if (held.length) return badge("bad", held.join(", "));
  return kinds.some(([, has]) => has === null) ? badge("warn", "undecided") : badge("good", "finite");
}

/** @type {Record<string, import("./layout.js").Tone>} */
export const PAIR_TONES = {
  identical: "good",
  close: "good",
  diverged: "bad",
  shape_mismatch: "bad",
  inherited: "warn",
};

/** @param {Api.Pair["status"]} status */
export const pairStatus = (status) => badge(PAIR_TONES[status] ?? "unknown", status.replace("_", " "));

/** The line in its context, or alone when the file is not at hand. @param {Api.Source} source */
export function sourceCode(source) {
  const lines = source.lines?.length ? source.lines : [{ number: source.line, text: source.code }];
  const rows = lines.map(({ number, text }) =>
    h(number === source.line ? "mark" : "div", "line", h("span", "number", number), h("code", "", text)),
  );
  const caption = h("figcaption", "", breakable(source.file), source.function && ` in ${source.function}`);
  return h("figure", "source", caption, scrolling("", h("div", "lines", rows)));
}

/** The module, the parameter and the library's line. @param {Api.Located} of @param {number[]} [element] */
export function fullLocation({ module, parameter, library_source }, element) {
  const list = facts([
    ["Module", module && h("code", "", breakable(module))],
    ["Parameter", parameter && h("code", "", breakable(parameter), element && `[${element.join(", ")}]`)],
  ]);
  return [list.hasChildNodes() && list, library_source && sourceCode({ ...library_source, lines: [] })];
}

/** In one short line, for a table. @param {Api.Located & {source?: Api.Frame | null}} of */
export function shortLocation({ module, parameter, library_source, source }) {
  const parts = [parameter ?? module, ...[library_source, source].map((frame) => frame && format.place(frame))];
  const text = parts.filter(Boolean).join(" · ");
  return text && h("small", { title: text }, text);
}

/** @param {Api.Trace} trace */
export function traceInWords(trace) {
  const markers = trace.markers.map((each) => h("span", "chip", h("code", "", each.marker), " ", each.meaning));
  return [h("p", "", trace.text), h("p", "chips", markers)];
}

/** @param {number} dump @param {Api.Forward} forward @param {Site} site */
export function forwardLink(dump, { node, node_id, source }, { rank }) {
  const link = node && (node_id === null ? name(node) : nodeLink(dump, { node, node_id }, { rank }));
  return h("div", "row", link, source && h("code", "muted", format.place(source)));
}
