// One tensor: what it is, its statistics, and its values from afar and up close.

import { toNode, toTensor } from "../core/addresses.js";
import { apiUrl, get, request } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { download, fileName, toast } from "../parts/controls.js";
import { field, form, input, otherButton, submitButton } from "../parts/forms.js";
import { card, facts, muted, notice } from "../parts/layout.js";
import { breakable, health, siteOf } from "../parts/names.js";
import { absolute, axesOf, relative, termsOf } from "./slice.js";
import { heatMap, histogram, PREVIEW } from "./tensor-charts.js";
import { valuesRegion } from "./tensor-values.js";

/** @import { Page } from "../core/page.js" */

// A browser holds a download whole before it saves it.
const MOST_DOWNLOADED_ELEMENTS = 250e6;

/** @param {Page} page @param {number} dump @param {number} id */
export function tensorView(page, dump, id) {
  return page.region({
    // With its ETag among what is loaded, a file that is replaced has the whole page drawn again.
    events: (event) => event.type === "dump" && event.dump === dump,
    /** @returns {Promise<[Api.Tensor, string | null]>} */
    load: async () => {
      const response = await request(apiUrl(`tensors/${id}`));
      /** @type {Api.Tensor} */
      const tensor = await response.json();
      if (tensor.dump !== dump) location.replace(toTensor(tensor.dump, id, Object.fromEntries(page.query)));
      return [tensor, response.headers.get("ETag")];
    },
    draw: ([tensor]) => [heading(tensor), tensor.has_values ? withValues(page, tensor) : withoutValues(page, tensor)],
  });
}

/** @param {Api.Tensor} tensor */
function heading(tensor) {
  const [scope, last] = format.splitName(tensor.node);
  const node = h("a", { href: toNode(tensor.dump, tensor.node_id, siteOf(tensor)) }, last);
  return h(
    "header",
    "heading",
    scope && h("p", "muted mono", breakable(scope)),
    h("h1", "", node, " ", muted(format.slot(tensor))),
    facts([
      ["Iteration", format.iteration(tensor.iteration, tensor)],
      ["Rank", tensor.rank],
      ["Graph", tensor.graph],
      ["Role", tensor.role],
      ["Type", tensor.dtype],
      ["Shape", format.shape(tensor.shape)],
      ["File", h("code", "", breakable(tensor.file))],
    ]),
    tensor.layout !== "host" && notice("warn", `The values are in the device's layout ${tensor.layout}, as stored.`),
  );
}

/** Loads a view of the slice in the address. @template Data @param {Page} page @param {Api.Tensor} tensor @param {string} route @param {import("../core/api.js").Query} query @param {(data: Data) => import("../core/dom.js").Child} draw */
function ofSlice(page, tensor, route, query, draw) {
  return page.region({
    parameters: ["slice"],
    /** @returns {Promise<Data>} */
    load: async (signal) => {
      const slice = page.parameter("slice");
      axesOf(slice, tensor.shape);
      return get(`tensors/${tensor.id}/${route}`, { ...query, slice }, signal);
    },
    draw,
  });
}

/** @param {Page} page @param {Api.Tensor} tensor */
function withoutValues(page, tensor) {
  const why = "The dump recorded statistics for this tensor, and no values. A dash is a figure that it left out.";
  return card("Statistics", null, notice("unknown", why), statistics(page, tensor));
}

/** @param {Page} page @param {Api.Tensor} tensor */
function withValues(page, tensor) {
  const picker = page.region({ parameters: ["slice"], load: async () => null, draw: () => slicePicker(page, tensor) });
  const map = ofSlice(page, tensor, "preview", PREVIEW, (/** @type {Api.Preview} */ preview) =>
    heatMap(page, tensor, preview),
  );
  return [
    picker,
    h(
      "div",
      "columns wide-left",
      h(
        "div",
        "",
        card("Heat map", muted("Click a cell to see its values."), map),
        card("Values", null, valuesRegion(page, tensor)),
      ),
      h(
        "div",
        "",
        card("Statistics", null, statistics(page, tensor)),
        card("Histogram", muted("of the finite values"), ofSlice(page, tensor, "histogram", { bins: 48 }, histogram)),
      ),
    ),
  ];
}

/** @param {Page} page @param {Api.Tensor} tensor */
function statistics(page, tensor) {
  return ofSlice(page, tensor, "stats", {}, (/** @type {Api.Stats} */ stats) => {
    const axes = axesOf(page.parameter("slice"), tensor.shape);
    const bad = stats.first_non_finite.map((element) => absolute(axes, element.index));
    const jumps = tensor.has_values && [
      stats.min !== null && [jump(page, tensor, "min", "Minimum"), jump(page, tensor, "max", "Maximum")],
      bad.length > 0 && jump(page, tensor, "non_finite", "Next NaN or Inf", "n"),
    ];
    const figures = facts([
      ["Min", format.figure(stats, "min", tensor.dtype)],
      ["Max", format.figure(stats, "max", tensor.dtype)],
      ["Mean", format.number(stats.mean)],
      ["Mean magnitude", format.number(stats.abs_mean)],
      ["Deviation", format.number(stats.sd)],
      ["L2 norm", format.number(stats.l2_norm)],
      ["Negative", format.count(stats.negative_count)],
      ["Zero", format.count(stats.zero_count)],
      ["Positive", format.count(stats.positive_count)],
    ]);
    return h(
      "div",
      "padded stack figures",
      h(
        "div",
        "row",
        health(stats),
        muted(
          format.counted(stats.count, "value"),
          " in all",
          bad.length > 0 && ". The figures leave out NaN and Inf.",
        ),
      ),
      figures,
      jumps && stats.count > 1 && h("div", "row", muted("Jump to"), jumps),
      bad.length > 1 &&
        h(
          "p",
          "chips",
          muted("First bad:"),
          bad.map((index) =>
            h("a", { ...page.changing({ at: index.join() }), class: "chip mono" }, `[${index.join(", ")}]`),
          ),
        ),
    );
  });
}

/** @param {Page} page @param {Api.Tensor} tensor @param {string} what @param {string} text @param {string} [key] */
function jump(page, tensor, what, text, key) {
  const find = async () => {
    const slice = page.parameter("slice");
    const axes = axesOf(slice, tensor.shape);
    const after =
      what === "non_finite" && page.parameter("at")
        ? relative(axes, page.parameter("at").split(",").map(Number))
        : null;
    /** @type {Api.Found} */
    const { element } = await get(`tensors/${tensor.id}/find`, { what, slice, after: after?.join() });
    if (element && button.isConnected) page.go({ at: absolute(axes, element.index).join() }, "replace");
  };
  // Unlike an action, it may be pressed twice in quick succession.
  const onclick = () => find().catch(toast);
  const button = h("button", { type: "button", onclick, "aria-keyshortcuts": key, title: key && `Key ${key}` }, text);
  return button;
}

/** @param {Page} page @param {Api.Tensor} tensor */
function slicePicker(page, tensor) {
  const slice = page.parameter("slice");
  const terms = termsOf(slice.split(",").slice(0, tensor.shape.length).join(), tensor.shape);
  const boxes = terms.map((term, axis) =>
    field(
      `Axis ${axis} (${format.count(tensor.shape[axis])})`,
      input(`axis${axis}`, { value: term === ":" ? "" : term, placeholder: ":", size: 9, class: "mono" }),
    ),
  );
  return form(
    "inline toolbar",
    async (values, kind) => {
      const chosen = tensor.shape.map((_, axis) => values[`axis${axis}`] || ":").join();
      axesOf(chosen, tensor.shape);
      const typed = /^[:,]*$/.test(chosen) ? "" : chosen;
      if (kind) await save(tensor, typed, kind);
      if (typed !== slice) page.go({ slice: typed, at: "" });
    },
    boxes.length > 0 && [boxes, submitButton("Slice")],
    slice
      ? h("a", { ...page.changing({ slice: "" }), class: "button" }, "Whole tensor")
      : boxes.length > 0 && h("small", "beside", "An index such as 3, or a range such as 0:8."),
    h("span", "grow"),
    ["npy", "safetensors"].map((kind) => otherButton(`Download .${kind}`, kind)),
  );
}

/** @param {Api.Tensor} tensor @param {string} slice @param {string} kind */
async function save(tensor, slice, kind) {
  const url = apiUrl(`tensors/${tensor.id}/data`, { slice, format: kind });
  const when = `${tensor.iteration === null ? "" : "iteration"}${format.iteration(tensor.iteration, tensor)}`;
  const parts = [
    format.splitName(tensor.node)[1],
    format.slot(tensor),
    when,
    `rank${tensor.rank}`,
    `tensor${tensor.id}`,
  ];
  const file = fileName([...parts, slice && `slice${slice.replaceAll(":", "to")}`], kind);
  if (axesOf(slice, tensor.shape).reduce((size, axis) => size * axis.length, 1) > MOST_DOWNLOADED_ELEMENTS) {
    const command = `curl -H "Authorization: Bearer $DUMPSCOPE_TOKEN" -o ./${file} '${url}'`;
    throw new Error(`This is too large for a browser. Take a smaller slice, or run: ${command}`);
  }
  await download(url, file);
}
