// Charts, drawn by plotly.js. It is large, so it is loaded only when the first one is shown.

import { fill, h } from "../core/dom.js";
import { failure } from "../core/page.js";
import { colour } from "../core/theme.js";
import { ROOT } from "../core/token.js";

/** @import * as PlotlyJs from "plotly.js" */
/** @typedef {{data: Partial<PlotlyJs.PlotData>[], layout: Partial<PlotlyJs.Layout>}} Figure */
/** @typedef {(point: PlotlyJs.PlotDatum) => void} OnClick */

/** @type {Promise<typeof PlotlyJs> | null} */
let library = null;

function plotly() {
  library ??= new Promise((resolve, reject) => {
    const onload = () => resolve(Reflect.get(window, "Plotly"));
    const onerror = () => {
      library = null;
      reject(new Error("The chart library did not load. Check the connection to the server."));
    };
    document.head.append(h("script", { src: new URL("static/plotly.min.js", ROOT).href, onload, onerror }));
  });
  return library;
}

/** plotly.js reads its labels as a kind of HTML, so every name from a dump passes through here. @param {string} text */
export const label = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** The cells of a heat map. @param {number[]} x @param {number[]} y Edges. @returns {Figure["data"][number]} */
export function cellsAt(x, y) {
  // With no gap at all, plotly.js scales a small image by an inline style, which the content security policy forbids.
  const gap = Math.max(x.length, y.length) <= 33 ? 1 : 1e-9;
  return { type: "heatmap", x, y, xgap: gap, ygap: gap };
}

/** Evenly spaced places among `length`, for ticks. @param {number} length @param {number} most */
export function someOf(length, most) {
  const step = Math.ceil(length / most);
  return Array.from({ length: Math.ceil(length / step) }, (_, index) => index * step);
}

/** @param {Partial<PlotlyJs.Layout>} layout @returns {Partial<PlotlyJs.Layout>} */
function themed(layout) {
  const line = colour("line");
  /** @type {Partial<PlotlyJs.LayoutAxis>} */
  const axis = {
    gridcolor: line,
    linecolor: line,
    tickcolor: line,
    zeroline: false,
    automargin: true,
    exponentformat: "e",
  };
  const font = { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("muted") };
  return {
    font,
    paper_bgcolor: colour("surface"),
    plot_bgcolor: colour("surface"),
    margin: { l: 44, r: 12, t: 12, b: 42 },
    showlegend: false,
    hovermode: "closest",
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hoverlabel: {
      bgcolor: colour("surface"),
      bordercolor: line,
      align: "left",
      font: { ...font, color: colour("text") },
    },
    ...layout,
    xaxis: { ...axis, ...layout.xaxis, title: { font, standoff: 4, ...layout.xaxis?.title } },
    yaxis: { ...axis, ...layout.yaxis, title: { font, ...layout.yaxis?.title } },
  };
}

/** The plots of charts that have just left the page. A successor takes one over, so that a live update does not flicker. @type {Map<string | null, HTMLDivElement>} */
const leaving = new Map();

/** Follows its size and the theme, and frees the plot when it leaves the page. */
class Chart extends HTMLElement {
  #sizes = new ResizeObserver(() => this.#draw());
  #plot = h("div");

  /** @param {() => Figure} figure @param {OnClick} [onClick] */
  constructor(figure, onClick) {
    super();
    this.figure = figure;
    this.onClick = onClick;
  }

  #draw = async () => {
    try {
      const { react } = await plotly();
      if (!this.isConnected) return;
      const { data, layout } = this.figure();
      const sized = { ...themed(layout), width: this.clientWidth, height: this.clientHeight };
      if (!this.#plot.isConnected) fill(this, this.#plot);
      const plot = await react(this.#plot, data, sized, { displayModeBar: false, showTips: false });
      plot.removeAllListeners("plotly_click");
      plot.on("plotly_click", (event) => this.onClick?.(event.points[0]));
    } catch (error) {
      if (this.isConnected) fill(this, failure(error, this.#draw));
    }
  };

  connectedCallback() {
    const inherited = leaving.get(this.ariaLabel);
    leaving.delete(this.ariaLabel);
    this.#plot = inherited ?? this.#plot;
    fill(this, inherited ?? h("p", "waiting", "Drawing…"));
    this.#sizes.observe(this);
    addEventListener("theme", this.#draw);
  }

  disconnectedCallback() {
    this.#sizes.disconnect();
    removeEventListener("theme", this.#draw);
    const plot = this.#plot;
    if (plot.hasChildNodes()) leaving.set(this.ariaLabel, plot);
    queueMicrotask(() => {
      if (leaving.get(this.ariaLabel) === plot) leaving.delete(this.ariaLabel);
      if (!plot.isConnected) Reflect.get(window, "Plotly")?.purge(plot);
    });
  }
}

customElements.define("plot-chart", Chart);

/** @param {string} description For screen readers. @param {() => Figure} figure @param {OnClick} [onClick] */
export function chart(description, figure, onClick) {
  return Object.assign(new Chart(figure, onClick), { role: "img", ariaLabel: description });
}
