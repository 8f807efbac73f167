// Comparing a dump with a reference: the question, and the verdict.

import { toDump, toTensor } from "../core/addresses.js";
import { get, getAll, latestJobs, send, unfinished } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { field, form, input, select, submitButton } from "../parts/controls.js";
import { caveats, coverage, eventsOf, isClean, jobState } from "../parts/jobs.js";
import { card, empty, facts, notice } from "../parts/layout.js";
import { fullLocation, nodeLink, sourceCode } from "../parts/names.js";
import { errorChart, pairTable } from "./pairs.js";

/** @import { Page } from "../core/page.js" */
/** @typedef {Api.Job<Api.Comparison>} ComparisonJob */

/** @param {Page} page @param {number} dump */
export function compareView(page, dump) {
  const question =
    page.writable &&
    page.region({
      events: (event) => event.type === "dump",
      load: async () => {
        const dumps = await everyDump();
        // A run of the same model is the likeliest reference, so those come first.
        const nodes = dumps.find(({ id }) => id === dump)?.counts.nodes;
        const byLikeness = dumps.toSorted(
          (a, b) => Number(b.counts.nodes === nodes) - Number(a.counts.nodes === nodes),
        );
        return byLikeness.map(({ id, name }) => ({ id, name }));
      },
      draw: (dumps) => questionForm(dump, dumps),
    });
  const answer = page.region({
    parameters: ["job"],
    // The reference may change too.
    events: (event) => event.type === "dump" || eventsOf(dump, "compare")(event),
    load: async () => {
      /** @type {[ComparisonJob[], Api.Dump[]]} */
      const [jobs, dumps] = await Promise.all([latestJobs(dump, "compare", 20), everyDump()]);
      /** @type {ComparisonJob | undefined} */
      const job = page.parameter("job") ? await get(`jobs/${Number(page.parameter("job"))}`) : jobs[0];
      if (job && job.kind !== "compare") throw new Error(`Job ${job.id} is no comparison. Check the address.`);
      /** @param {Api.Side} [side] */
      const named = (side) =>
        [
          dumps.find((each) => each.id === side?.dump)?.name ?? "a forgotten dump",
          .../** @type {const} */ (["rank", "iteration"]).flatMap((part) =>
            typeof side?.[part] === "number" ? `${part} ${side[part]}` : [],
          ),
        ].join(", ");
      const listed = job && !jobs.some((each) => each.id === job.id) ? [job, ...jobs] : jobs;
      /** @type {[number, string][]} */
      const titles = listed.map(({ id, request }) => [
        id,
        `${named(request.left)} against ${named(request.right)} (job ${id})`,
      ]);
      return { job, titles };
    },
    draw: ({ job, titles }) => {
      if (!job)
        return h(
          "div",
          "card",
          empty(
            "No comparison yet",
            page.writable
              ? "Pick a good run as the reference, to find where this one parts from it."
              : "Someone with the full token can start one.",
          ),
        );
      const history = Object.assign(
        select("job", titles, String(job.id), (id) => page.go({ job: id, status: "", cursor: "" })),
        { ariaLabel: "Comparison" },
      );
      const result = job.state === "succeeded" && job.result;
      return [
        h(
          "div",
          result ? "columns" : "",
          card(
            "Result",
            [h("span", "grow"), history],
            jobState(job, page.writable),
            result && verdict(job, result),
            !unfinished(job) && h("footer", "", coverage(job)),
          ),
          result && card("Error along the execution order", null, errorChart(page, job.id, result)),
        ),
        result && card("Pairs", null, pairTable(page, job.id, result)),
      ];
    },
  });
  return [question, answer];
}

/** @returns {Promise<Api.Dump[]>} */
const everyDump = () => getAll("dumps");

/** @param {number} dump @param {{id: number, name: string}[]} dumps */
function questionForm(dump, dumps) {
  /** @type {[number, string][]} */
  const references = [
    ...dumps.filter(({ id }) => id !== dump),
    { id: dump, name: "this dump, at another rank or iteration" },
  ].map(({ id, name }) => [id, name]);
  /** @param {string} text */
  const numberOf = (text) => (text ? Number(text) : null);
  /** @param {string} side */
  const narrowing = (side) => [
    field(`${side} rank`, input(`${side} rank`, { type: "number", min: 0, placeholder: "each", class: "short" })),
    field(
      `${side} iteration`,
      input(`${side} iteration`, { type: "number", min: -1, placeholder: "each", class: "short" }),
    ),
  ];
  return form(
    "inline toolbar",
    async (values) => {
      /** @param {string} side @param {number} id */
      const sideOf = (side, id) => ({
        dump: id,
        rank: numberOf(values[`${side} rank`]),
        iteration: numberOf(values[`${side} iteration`]),
      });
      const body = {
        left: sideOf("Left", dump),
        right: sideOf("Right", Number(values.reference)),
        tolerance: numberOf(values.tolerance),
      };
      /** @type {Api.Job} */
      const job = await send("POST", "comparisons", body);
      location.assign(toDump(dump, "compare", { job: job.id }));
    },
    narrowing("Left"),
    field("Right: the reference", select("reference", references)),
    narrowing("Right"),
    field(
      "Tolerance",
      input("tolerance", { type: "number", min: 0, step: "any", placeholder: "by dtype", class: "short" }),
    ),
    submitButton("Compare"),
  );
}

/** @param {ComparisonJob} job @param {Api.Comparison} result */
function verdict(job, { first_divergence: first, matched, unmatched, notes }) {
  const alone = unmatched ? [`${format.counted(unmatched, "tensor")} found no partner.`] : [];
  const unsaid = [...notes, ...alone].filter(
    (note) => job.verdict !== "incomplete" || !job.reasons.join().includes(note),
  );
  const limits = [caveats(job), unsaid.map((note) => notice("warn", note))];
  if (!first) {
    const whole = isClean(job);
    const title = whole
      ? "The runs agree"
      : matched
        ? "No divergence in what could be compared"
        : "Nothing could be compared";
    if (job.verdict === "fault") return h("div", "padded stack", h("h1", "verdict bad", job.reasons[0]), limits);
    return h("div", "padded stack", h("h1", `verdict ${whole ? "good" : "warn"}`, title), limits);
  }
  const lead = {
    operation: "They part at ",
    input: "They get different input at ",
    parameter: "A parameter differs at ",
  };
  const at = first.metrics.max_abs_error_at?.join();
  return h(
    "div",
    "padded stack",
    h("h1", "verdict bad", h("span", "", lead[first.kind], h("code", "", format.placeOf(first)))),
    h("div", "row nowrap", nodeLink(first.left.dump, first.left, first.rank), h("span", "chip", format.step(first))),
    fullLocation(first),
    first.source && sourceCode(first.source),
    h("p", "prose", first.explanation),
    facts([
      ["Relative L2 error", format.number(first.metrics.rel_l2_error)],
      ["Carried in", format.number(first.carried_error)],
      ["Tolerance", format.number(first.tolerance)],
      [
        "Tensors",
        [
          h("a", { href: toTensor(first.left.dump, first.left.id, { at }) }, "left"),
          " · ",
          h("a", { href: toTensor(first.right.dump, first.right.id, { at }) }, "right"),
        ],
      ],
    ]),
    limits,
  );
}
