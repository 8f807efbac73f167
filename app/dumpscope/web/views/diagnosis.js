// A dump's latest diagnosis: the headline, and the evidence below it.

import { toDump, toTensor } from "../core/addresses.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { caveats, isClean } from "../parts/jobs.js";
import { badge, card, facts, muted, notice, table } from "../parts/layout.js";
import {
  forwardLink,
  fullLocation,
  health,
  name,
  nodeLink,
  shortLocation,
  sourceCode,
  tensorLink,
} from "../parts/names.js";
import { findingOf, inWords } from "./findings.js";
import { pathGraph } from "./path.js";

/** @import { DiagnosisJob } from "../parts/diagnoses.js" */

/** @type {Record<Api.SetAside["reason"], string>} */
const REASONS = {
  mask: "Mask",
  buffer: "Fresh buffer",
  loss_scaling: "Loss scaling",
  bound: "Bound",
  replaced: "Replaced",
  discarded: "Selected away",
  logged: "Only logged",
  recurring: "Always there",
  pattern: "By pattern",
};

/** The answer of a job that succeeded. @param {DiagnosisJob} job @param {Api.Diagnosis} result @param {boolean} growing @param {Api.Plot[]} [plots] Of the first finding. */
export function headline(job, { origin, notes, set_aside, findings = [] }, growing, plots) {
  // An incomplete job's reasons say all that its notes do.
  const limits = job.verdict === "incomplete" ? [] : notes.map((note) => notice("warn", note));
  if (origin) {
    // The explanation ends on the notes, which get boxes of their own here.
    const explanation = origin.explanation.replace(notes.join(" "), "");
    return h("div", "padded stack", caveats(job), originOf(job.dump, { ...origin, explanation }), limits);
  }
  if (findings.length) {
    const [{ kind, source }] = findings;
    const title = h("span", "", inWords(kind), source && [" at ", h("code", "", format.place(source))]);
    const first = h("div", "listed", findingOf(findings[0], "bad", plots));
    return h("div", "padded stack", caveats(job), h("h1", "verdict bad", title), first, limits);
  }
  const tone = isClean(job) && !job.request.select ? "good" : "warn";
  const title = !job.coverage.checked
    ? "Nothing could be checked"
    : tone === "good"
      ? `No unexpected NaN or Inf${growing ? " so far" : ""}`
      : "No fault found in what could be checked";
  const link = (/** @type {string} */ tab, /** @type {string} */ text) => h("a", { href: toDump(job.dump, tab) }, text);
  return h(
    "div",
    "padded stack",
    h("h1", `verdict ${tone}`, title),
    caveats(job),
    limits,
    set_aside.length > 0 && h("p", "", "Expected ones were set aside; they are listed below."),
    job.coverage.unreadable > 0 && h("p", "", link("problems", "See every file that could not be used"), "."),
    job.coverage.checked > 0 &&
      h(
        "p",
        "muted",
        "A run can go wrong with finite values too: try the ",
        link("watchpoints", "recommended watchpoints"),
        ", or ",
        link("compare", "compare it"),
        " with a good run.",
      ),
  );
}

/** @param {number} dump @param {Api.Origin} origin */
function originOf(dump, origin) {
  const lead = {
    operation: "The run went wrong at ",
    input: "Bad input is first read at ",
    parameter: "A bad parameter is first read at ",
  };
  const words = origin.alternatives?.length ? "The fault is first seen at " : lead[origin.kind];
  return [
    h("h1", "verdict bad", h("span", "", words, h("code", "", format.placeOf(origin)))),
    h(
      "div",
      "row nowrap",
      nodeLink(dump, origin, origin.tensor.node === origin.node ? origin.tensor : origin),
      h("span", "chip", format.step(origin)),
    ),
    fullLocation(origin, origin.kind === "parameter" ? origin.positions[0]?.index : undefined),
    origin.source ? sourceCode(origin.source) : notice("unknown", "The dump records no source line for this node."),
    h("p", "prose", shortened(origin)),
    h(
      "div",
      "row",
      h(
        "a",
        { class: "button primary", href: toTensor(dump, origin.tensor.id, { at: origin.positions[0]?.index.join() }) },
        "Open the tensor",
      ),
      badge("bad", origin.holds),
    ),
  ];
}

/** The explanation, with each long name cut to its last part. @param {Api.Origin} origin */
function shortened({ explanation, node, source, library_source, path, inputs, forward, ranks_reached }) {
  const others = [...path.nodes, ...forward, ...ranks_reached].map((each) => each.node);
  const names = [node, source?.file, library_source?.file, ...others, ...inputs.map((input) => input.producer)];
  const long = names.flatMap((each) => (each?.includes("/") ? each : [])).sort((a, b) => b.length - a.length);
  if (!long.length) return explanation;
  const any = new RegExp(`(${long.map((each) => each.replace(/[^\w]/g, "\\$&")).join("|")})`);
  return explanation
    .split(any)
    .map((part, index) => (index % 2 ? h("span", { title: part }, format.splitName(part)[1]) : part));
}

/** What the explanation rests on. @param {number} dump @param {Api.Origin} origin @param {string[]} notes The headline shows these. */
export function evidence(dump, origin, notes) {
  const ranks = origin.ranks_reached.map((each) =>
    h(
      "a",
      { class: "chip", href: toTensor(dump, each.tensor), title: each.node },
      `rank ${each.rank}, ${each.received ? "received" : "its own"}`,
    ),
  );
  const runUp = origin.run_up?.points.map((point, index) => [
    index > 0 && " → ",
    h(
      "a",
      { href: toTensor(dump, point.tensor), title: `${point.node}, iteration ${format.iteration(point.iteration)}` },
      format.number(point.abs_max),
    ),
  ]);
  const details = facts([
    ["The model's argument", origin.argument],
    ["Rows of the batch", !!origin.rows?.length && format.spans(origin.rows)],
    ["Likely cause", origin.cause],
    ["What to change", origin.advice],
    ["Backward pass of", origin.forward.length > 0 && origin.forward.map((each) => forwardLink(dump, each, origin))],
    ["In the graph", origin.trace?.text],
    [`Run-up over ${origin.run_up?.over}`, runUp],
    ["Other ranks", ranks.length > 0 && h("span", "chips", ranks)],
    ["Inferred, not seen", origin.inferred.filter((each) => !notes.includes(each)).join(" ")],
  ]);
  const inputs =
    origin.inputs.length > 0 &&
    table(origin.inputs, [
      ["Input", (input) => (input.tensor ? h("a", { href: toTensor(dump, input.tensor.id) }, input.slot) : input.slot)],
      [
        "From",
        (input) =>
          input.producer
            ? name(format.splitName(input.producer)[1])
            : (input.value ?? (input.tensor ? "–" : muted("not dumped"))),
        "fill",
      ],
      ["Min", (input) => input.tensor && format.figure(input.tensor.summary, "min", input.tensor.dtype), "numeric"],
      ["Max", (input) => input.tensor && format.figure(input.tensor.summary, "max", input.tensor.dtype), "numeric"],
      ["Zeros", (input) => input.tensor && format.count(input.tensor.summary?.zero_count ?? null), "numeric"],
      ["", (input) => input.tensor && health(input.tensor.summary)],
    ]);
  return (
    (inputs || details.hasChildNodes()) &&
    card("Evidence", null, inputs, details.hasChildNodes() && h("div", "padded listed", details))
  );
}

/** @param {number} dump @param {Api.Path} path */
export function pathCard(dump, path) {
  if (!path.nodes.length) return null;
  const weights =
    path.reaches_weights === null
      ? "The dump shows no weights after it."
      : path.reaches_weights
        ? "It reaches the weights."
        : "It does not reach the weights.";
  const drawn = path.nodes.filter(({ state }) => state === "origin" || state === "infected").length;
  const about = muted(
    `${drawn < path.infected ? `Showing ${drawn} of ` : ""}${format.counted(path.infected, "node")} with NaN or Inf in this iteration and rank. ${weights}`,
  );
  return card("The path it took", [about, path.inferred && badge("warn", "edges inferred")], pathGraph(dump, path));
}

/** @param {number} dump @param {Api.OtherOrigin[]} others */
export function otherOriginsCard(dump, others) {
  if (!others.length) return null;
  const effects = { harm: "Did harm", swallowed: "Swallowed by arithmetic", unknown: "Unknown" };
  return card(
    "Other origins",
    muted("These do not follow from the one above."),
    table(others, [
      ["Node", (each) => [nodeLink(dump, each, each), shortLocation(each)], "fill"],
      ["When", (each) => format.step(each)],
      ["Holds", (each) => h("a", { href: toTensor(dump, each.tensor) }, each.holds)],
      ["Effect", (each) => effects[each.effect]],
      ["Likely cause", (each) => each.cause, "wrap"],
    ]),
  );
}

/** @param {Api.SetAside[]} groups */
export function setAsideCard(groups) {
  if (!groups.length) return card("Set aside", muted("Nothing was excused as expected."));
  return card(
    "Set aside",
    muted("NaN and Inf that are expected, and so not blamed."),
    table(groups, [
      ["Reason", (group) => REASONS[group.reason]],
      ["Why", (group) => group.explanation, "wrap"],
      [
        "First in",
        (group) => [
          nodeLink(group.tensor.dump, group.tensor, group.tensor),
          h(
            "small",
            "",
            tensorLink(group.tensor),
            group.source && ` · ${format.place(group.library_source ?? group.source)}`,
          ),
        ],
        "fill",
      ],
      ["Iterations", (group) => format.spans(group.iterations)],
      ["Ranks", (group) => format.spans(group.ranks)],
      ["Tensors", (group) => format.count(group.tensors), "numeric"],
    ]),
  );
}
