// A comparison's pairs of tensors, as a chart and as a table.

import { toPair, toTensor } from "../core/addresses.js";
import { apiUrl, get } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { colour } from "../core/theme.js";
import { chart, label } from "../parts/chart.js";
import { action, download, fileName } from "../parts/controls.js";
import { badge, choice, empty, muted, pager, table } from "../parts/layout.js";
import { nodeLink, PAIR_TONES, pairStatus } from "../parts/names.js";

/** @import { Page } from "../core/page.js" */
/** @import { Figure } from "../parts/chart.js" */

const MOST_POINTS = 5000;
/** @type {[string, string][]} */
const SORTS = [
  ["", "Execution"],
  ["rel_l2_error", "Relative error"],
  ["max_abs_error", "Largest error"],
];
const words = (/** @type {string} */ status) => status.replace("_", " ");

/** @param {Page} page @param {Api.Job} job @param {Api.Comparison} result */
export function errorChart(page, job, { first_divergence: first, matched }) {
  const oneStep = matched > MOST_POINTS && first ? { iteration: first.iteration, rank: first.rank } : null;
  return page.region({
    /** @returns {Promise<Api.Page<Api.Pair>>} */
    load: (signal) =>
      get(
        `jobs/${job.id}/pairs`,
        { status: "identical,close,inherited,diverged,shape_mismatch", limit: MOST_POINTS, ...oneStep },
        signal,
      ),
    draw: ({ items, next }) => {
      if (!items.length) return empty("No pairs to draw");
      const plot = chart(
        "Relative error of each pair in execution order",
        () => figure(items, first),
        (point) => {
          location.assign(toPair(job, items[Number(point.x)].left?.id));
        },
      );
      plot.className = "tall";
      const limits = [
        oneStep && `only ${format.step(oneStep)}`,
        next && `only the first ${format.count(MOST_POINTS)} pairs`,
      ];
      return [
        plot,
        h(
          "footer",
          "",
          muted("Click a point to open its pair."),
          limits.map((text) => text && badge("warn", text)),
        ),
      ];
    },
  });
}

/** A logarithmic axis has no place for no error or for NaN, so each has a strip of its own. @param {Api.Pair[]} pairs @param {Api.Divergence | null} first @returns {Figure} */
function figure(pairs, first) {
  const points = pairs.map((pair, x) => {
    const error = pair.metrics?.non_finite_mismatches ? null : pair.metrics?.rel_l2_error;
    const beyond = pair.status !== "identical" && pair.status !== "close";
    const strip = typeof error === "number" && error > 0 ? "y" : beyond ? "y2" : "y3";
    const text = `${label(format.splitName(pair.node)[1])} ${pair.io} ${label(pair.slot)}<br>${format.step(pair)}<br>${words(pair.status)}, error ${format.number(pair.metrics?.rel_l2_error)}`;
    return {
      x,
      y: strip === "y" ? Number(error) : 0,
      strip,
      text,
      kind: beyond ? (pair.status === "inherited" ? "inherited" : "diverged") : "within tolerance",
    };
  });
  const looks = {
    "within tolerance": ["accent", "circle", 4],
    inherited: ["pos-inf", "square", 4],
    diverged: ["nan", "x", 8],
  };
  /** @type {Figure["data"]} */
  const data = Object.entries(looks).flatMap(([kind, [shade, symbol, size]]) =>
    [
      ...Map.groupBy(
        points.filter((point) => point.kind === kind),
        (point) => point.strip,
      ),
    ].map(([strip, some], index) => ({
      ...{ type: "scatter", mode: "markers", name: kind, legendgroup: kind, showlegend: !index, yaxis: strip },
      ...{
        x: some.map((point) => point.x),
        y: some.map((point) => point.y),
        hovertext: some.map((point) => point.text),
        hoverinfo: "text",
      },
      marker: { color: colour(String(shade)), symbol: String(symbol), size: Number(size) },
    })),
  );
  const powers = points.filter((point) => point.strip === "y").map((point) => Math.log10(point.y));
  const range = powers.length ? [Math.floor(Math.min(...powers)) - 0.3, Math.ceil(Math.max(...powers)) + 0.3] : [-1, 1];
  const x = pairs.findIndex((pair) => first && pair.left?.id === first.left.id);
  const strip = {
    tickvals: [0],
    range: [-1, 1],
    fixedrange: true,
    gridcolor: colour("line"),
    zeroline: false,
    automargin: true,
  };
  const marked = x >= 0 && first;
  return {
    data,
    layout: {
      showlegend: true,
      xaxis: { title: { text: "pair" }, showgrid: false, anchor: "free", position: 0 },
      yaxis: {
        type: "log",
        range,
        dtick: Math.ceil((range[1] - range[0]) / 8),
        title: { text: "relative L2 error" },
        domain: [0.1, 0.82],
      },
      yaxis2: { ...strip, domain: [0.84, 0.92], ticktext: ["NaN, Inf<br>or shape"] },
      yaxis3: { ...strip, domain: [0, 0.08], ticktext: ["0"] },
      shapes: marked
        ? [
            {
              type: "line",
              x0: x,
              x1: x,
              yref: "paper",
              y0: 0,
              y1: 0.98,
              layer: "below",
              line: { color: colour("nan"), width: 1, dash: "dot" },
            },
          ]
        : [],
      annotations: marked
        ? [
            {
              x,
              yref: "paper",
              y: 0.96,
              yanchor: "middle",
              xshift: x > pairs.length / 2 ? -4 : 4,
              xanchor: x > pairs.length / 2 ? "right" : "left",
              showarrow: false,
              text: `first divergence: ${label(format.splitName(first.node)[1])}`,
              font: { color: colour("text") },
            },
          ]
        : [],
    },
  };
}

/** @param {Page} page @param {Api.Job} job @param {Api.Comparison} result */
export function pairTable(page, job, { statuses, first_divergence: first }) {
  /** @type {[string, string][]} */
  const present = Object.entries(statuses).flatMap(([status, many]) =>
    many ? [[status, `${words(status)} ${format.count(many)}`]] : [],
  );
  const unsound = present.map(([status]) => status).filter((status) => PAIR_TONES[status] !== "good");
  // Tensors without a partner can be thousands, and would bury the pairs that differ.
  const differing = unsound.filter((status) => !status.endsWith("_only"));
  const notable = differing.length ? differing : unsound;
  /** @type {[string, string][]} */
  const filters = [["all", "all"], ...present];
  // What does not agree comes first, since that is what a person looks for.
  if (notable.length > 1) filters.unshift([notable.join(), "not agreeing"]);
  else filters.sort(([a], [b]) => Number(b === notable[0]) - Number(a === notable[0]));
  return page.region({
    parameters: ["status", "sort", "cursor"],
    /** @returns {Promise<Api.Page<Api.Pair>>} */
    load: (signal) => {
      const [sort, status] = [page.oneOf("sort", SORTS), page.oneOf("status", filters)];
      return get(
        `jobs/${job.id}/pairs`,
        {
          status: status === "all" ? null : status,
          sort,
          order: sort && "desc",
          limit: 50,
          cursor: page.parameter("cursor"),
        },
        signal,
      );
    },
    draw: ({ items, next }) => [
      h(
        "div",
        "row padded",
        choice(page, "status", filters, ["cursor"]),
        h("span", "grow"),
        muted("Sort by"),
        choice(page, "sort", SORTS, ["cursor"]),
      ),
      items.length ? rows(job, items, first) : empty("No such pairs"),
      pager(page, "cursor", next),
    ],
  });
}

/** @param {Api.Job} job */
export const pairsDownload = ({ id }) =>
  action("Download CSV", () =>
    download(apiUrl(`jobs/${id}/pairs`, { format: "csv" }), fileName(["comparison", id], "csv")),
  );

/** @param {Api.Job} job @param {Api.Pair[]} pairs @param {Api.Divergence | null} first */
function rows(job, pairs, first) {
  /** @param {Api.Tensor | null} tensor @param {string} text */
  const link = (tensor, text) => tensor && h("a", { href: toTensor(tensor.dump, tensor.id) }, text);
  /** @param {Api.Pair} pair */
  const node = (pair) => [pair.left ?? pair.right].map((tensor) => tensor && nodeLink(tensor.dump, tensor, tensor));
  /** @param {Api.Pair} pair */
  const partner = ({ left, right, paired_by }) =>
    left && right && left.node !== right.node && h("small", "", `with ${right.node}, paired by ${paired_by}`);
  return table(
    pairs,
    [
      ["Status", (pair) => [pairStatus(pair.status), pair.metrics?.basis === "statistics" && muted(" by statistics")]],
      ["Node", (pair) => [node(pair), partner(pair), pair.note && h("small", "", pair.note)], "fill"],
      ["Tensor", (pair) => `${pair.io} ${pair.slot}`],
      ["Iteration", (pair) => format.iteration(pair.iteration, pair.left ?? pair.right), "numeric"],
      ["Rank", (pair) => pair.rank, "numeric"],
      ["Relative L2", (pair) => format.number(pair.metrics?.rel_l2_error), "numeric"],
      ["Largest error", (pair) => format.number(pair.metrics?.max_abs_error), "numeric"],
      ["Cosine", (pair) => format.number(pair.metrics?.cosine), "numeric"],
      ["NaN/Inf apart", (pair) => format.count(pair.metrics?.non_finite_mismatches ?? null), "numeric"],
      [
        "Open",
        (pair) =>
          h(
            "span",
            "row nowrap",
            pair.left && pair.right && h("a", { href: toPair(job, pair.left.id) }, "pair"),
            link(pair.left, "left"),
            link(pair.right, "right"),
          ),
      ],
    ],
    (pair) => Boolean(first) && pair.left?.id === first?.left.id,
  );
}
