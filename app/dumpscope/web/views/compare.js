// Comparing a dump with a reference: the question, and the verdict.

import { toDump, toPair } from "../core/addresses.js";
import { get, getAll, latestJobs, unfinished } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { select } from "../parts/forms.js";
import { caveats, coverage, eventsOf, isClean, jobState } from "../parts/jobs.js";
import { card, empty, facts, notice } from "../parts/layout.js";
import { fullLocation, nodeLink, sourceCode } from "../parts/names.js";
import { comparesItself, comparisonForm, referencesAmong } from "./comparison-form.js";
import { changedLayers, finalOutput, largestErrors, notCompared } from "./comparison-summary.js";
import { errorChart, pairsDownload, pairTable } from "./pairs.js";

/** @import { Page } from "../core/page.js" */
/** @typedef {Api.Job<Api.Comparison>} ComparisonJob */

/** @param {Page} page @param {number} dump */
export function compareView(page, dump) {
  const question = page.writable && questionRegion(page, dump);
  const answer = page.region({
    parameters: ["job"],
    // The reference may change too.
    events: (event) => event.type === "dump" || eventsOf(dump, "compare")(event),
    load: async () => {
      /** @type {[ComparisonJob[], Api.Dump[]]} */
      const [jobs, dumps] = await Promise.all([latestJobs(dump, "compare", 20), everyDump()]);
      const job = await chosenJob(page, jobs);
      if (job && job.dump !== dump) location.replace(toDump(job.dump, "compare", Object.fromEntries(page.query)));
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
        `${[`${named(request.left)} against ${named(request.right)}`, ...optionsOf(request)].join(" · ")} (job ${id})`,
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
          result &&
            h(
              "div",
              "",
              card("Error along the execution order", null, errorChart(page, job, result)),
              largestErrors(job, result),
            ),
        ),
        result && changedLayers(job, result),
        job.result && !unfinished(job) && notCompared(job, job.result, page.writable),
        result && card("Pairs", [h("span", "grow"), pairsDownload(job)], pairTable(page, job, result)),
      ];
    },
  });
  return [question, answer];
}

/** @returns {Promise<Api.Dump[]>} */
const everyDump = () => getAll("dumps");

/** The one that the address names, or else the latest. @param {Page} page @param {ComparisonJob[]} latest */
async function chosenJob(page, latest) {
  /** @type {ComparisonJob | undefined} */
  const job = page.parameter("job") ? await get(`jobs/${page.id("job")}`) : latest[0];
  if (job && job.kind !== "compare") throw new Error(`Job ${job.id} is no comparison. Check the address.`);
  return job;
}

/** The form is made once for each comparison shown, and only its list of references follows the server. @param {Page} page @param {number} dump */
function questionRegion(page, dump) {
  /** @type {ReturnType<typeof comparisonForm> | undefined} */
  let made;
  let [offered, madeFor] = ["", ""];
  return page.region({
    parameters: ["job"],
    events: (event) => event.type === "dump",
    load: async (signal) => {
      const dumps = await everyDump().catch((error) => (made ? null : Promise.reject(error)));
      if (!dumps) return;
      const references = referencesAmong(dump, dumps);
      if (!made || madeFor !== page.parameter("job")) {
        const job = page.parameter("job");
        const shown = await chosenJob(page, await latestJobs(dump, "compare")).catch(() => undefined);
        signal.throwIfAborted();
        [made, madeFor] = [comparisonForm(dump, references, shown?.request ?? {}), job];
      } else if (offered !== String(references.toSorted())) made.offer(references);
      offered = String(references.toSorted());
    },
    draw: () => made?.element,
  });
}

/** What a comparison was asked, besides its sides. @param {Api.Job["request"]} request */
function optionsOf({ left, right, roles, mapping, ignore, select: narrowed, ...bounds }) {
  const names = Object.keys(mapping ?? {}).length;
  const given = /** @type {const} */ (["tolerance", "jump", "rtol", "atol"]).filter((name) => bounds[name] != null);
  return [
    ...given.map((name) => `${name} ${format.number(bounds[name])}`),
    ...(roles ? [`only ${roles.join(", ")}`] : []),
    ...(narrowed ? [`only ${format.selection(narrowed)}`] : []),
    ...Object.entries({ left, right }).flatMap(([name, side]) => (side?.slice ? `${name} slice [${side.slice}]` : [])),
    ...(ignore?.length ? [`ignoring ${ignore.length > 3 ? `${ignore.length} names` : ignore.join(", ")}`] : []),
    ...(names ? [`${format.counted(names, "name")} mapped`] : []),
  ];
}

/** @param {ComparisonJob} job @param {Api.Comparison} result */
function verdict(job, result) {
  const { first_divergence: first, matched, unmatched, notes } = result;
  const alone = unmatched ? [`${format.counted(unmatched, "tensor")} found no partner.`] : [];
  const unsaid = [...notes, ...alone].filter(
    (note) => job.verdict !== "incomplete" || !job.reasons.join().includes(note),
  );
  const usual = job.request.tolerance == null ? ["the usual tolerance of each pair's coarser type"] : [];
  const asked = h(
    "p",
    "muted",
    `${format.counted(matched, "pair")} · ${[...usual, ...optionsOf(job.request)].join(" · ")}`,
  );
  const limits = [caveats(job), unsaid.map((note) => notice("warn", note))];
  if (!first) {
    const { tolerance } = job.request;
    const whole = isClean(job) && !comparesItself(job.request);
    const title = comparesItself(job.request)
      ? "This compares the dump with itself"
      : whole
        ? `The runs agree${tolerance == null ? "" : ` within a tolerance of ${format.number(tolerance)}`}`
        : matched
          ? "No divergence in what could be compared"
          : "Nothing could be compared";
    if (job.verdict === "fault") return h("div", "padded stack", h("h1", "verdict bad", job.reasons[0]), limits);
    return h(
      "div",
      "padded stack",
      h("h1", `verdict ${whole ? "good" : "warn"}`, title),
      finalOutput(job, result),
      asked,
      limits,
    );
  }
  const lead = {
    operation: "They part at ",
    input: "They get different input at ",
    parameter: "A parameter differs at ",
  };
  return h(
    "div",
    "padded stack",
    h("h1", "verdict bad", h("span", "", lead[first.kind], h("code", "", format.placeOf(first)))),
    h("div", "row nowrap", nodeLink(first.left.dump, first.left, first.left), h("span", "chip", format.step(first))),
    fullLocation({ ...first, parameter: first.parameter === first.node ? null : first.parameter }),
    first.source && sourceCode(first.source),
    h("p", "prose", first.explanation),
    facts([
      ["Relative L2 error", format.number(first.metrics.rel_l2_error)],
      ["Carried in", format.number(first.carried_error)],
      ["Tolerance", format.number(first.tolerance)],
    ]),
    finalOutput(job, result),
    h("div", "row", h("a", { class: "button primary", href: toPair(job, first.left.id) }, "Open the pair"), asked),
    limits,
  );
}
