// Iterations by ranks, coloured by health. A long run is drawn in blocks, each as bad as its worst part.

import { toDump } from "../core/addresses.js";
import { get, getAll, getDump, latestJobs, unfinished } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { NARROW } from "../core/theme.js";
import { latestDiagnosis } from "../parts/diagnoses.js";
import { eventsOf, jobState } from "../parts/jobs.js";
import { empty, muted, scrolling } from "../parts/layout.js";
import { readButton } from "../parts/reading.js";

/** @import { Page } from "../core/page.js" */
/** @typedef {{steps: Api.Health[], problems: Omit<Api.Page<Api.Problem>, "seq">, result: Api.Diagnosis | null, plain: boolean, waiting: boolean, reading: Api.Job | null}} Survey */
/** @typedef {(number | null)[]} Block */

const [MOST_COLUMNS, MOST_ROWS] = [NARROW ? 12 : 20, 16];
/** Worst first. */
const STATES = {
  "non-finite": ["✕", "NaN or Inf"],
  unjudged: ["!", "NaN or Inf that no diagnosis has judged yet"],
  undecided: ["?", "unreadable or undecided"],
  pending: ["…", "still being written"],
  unread: ["", "not read"],
  partly: ["◐", "partly read, with no fault so far"],
  expected: ["∞", "only expected NaN or Inf"],
  finite: ["✓", "all finite"],
};

/** @param {Page} page @param {number} dump */
export function healthMap(page, dump) {
  return page.region({
    parameters: ["iteration", "rank"],
    events: eventsOf(dump),
    /** @returns {Promise<Survey>} */
    load: async (signal) => {
      /** @type {[Api.Health[], Survey["problems"], Awaited<ReturnType<typeof latestDiagnosis>>, Api.Job[], Api.Dump]} */
      const [steps, problems, { answer }, [reading], { follow, format: layout }] = await Promise.all([
        getAll(
          `dumps/${dump}/overview`,
          { iteration: page.parameter("iteration"), rank: page.parameter("rank") },
          signal,
        ),
        get(`dumps/${dump}/problems`, { limit: 10_000, pending: "true" }, signal),
        latestDiagnosis(dump),
        latestJobs(dump, "summarise"),
        getDump(dump),
      ]);
      // A followed dump is always a little ahead of its diagnosis, which holds for the steps that it has seen.
      const result = answer && !answer.request.select && (follow || !answer.stale) ? answer.result : null;
      const items = problems.items.filter(
        ({ iteration, rank }) => within(iteration, page.parameter("iteration")) && within(rank, page.parameter("rank")),
      );
      return {
        steps,
        problems: { items, next: problems.next },
        result,
        plain: layout === "plain",
        waiting: follow,
        reading: reading && unfinished(reading) ? reading : null,
      };
    },
    draw: (survey) => {
      const zoomedOut =
        (page.parameter("iteration") || page.parameter("rank")) &&
        h("a", page.changing({ iteration: "", rank: "" }), "Show the whole run");
      if (!survey.steps.length)
        return empty(
          "No tensors",
          zoomedOut || (survey.waiting ? "None has been written yet." : "None has been indexed."),
        );
      const cells = grid(page, dump, survey);
      const unread = unreadIn(survey.steps);
      const legend = Object.entries(STATES).flatMap(([state, [sign, words]]) =>
        cells.querySelector(`.${state}`) ? h("span", "row", h("span", `cell ${state}`, sign), words) : [],
      );
      const reading = survey.reading && jobState(survey.reading, page.writable);
      return [
        scrolling("padded", cells),
        h(
          "div",
          "legend",
          legend,
          cells.querySelector(".origin") && h("span", "row", h("span", "cell origin"), "origin"),
        ),
        (unread > 0 || zoomedOut) &&
          h(
            "footer",
            "",
            zoomedOut,
            unread > 0 &&
              (reading || [
                muted(`${format.counted(unread, "tensor")} not read.`),
                page.writable && readButton("Read the rest", dump),
              ]),
          ),
      ];
    },
  });
}

/** @param {(number | null)[]} values @param {number} most @param {boolean} unnumberedLast @returns {Block[]} */
function blocks(values, most, unnumberedLast = false) {
  const distinct = [...new Set(values)];
  const counted = distinct.flatMap((value) => (value === null || value < 0 ? [] : value)).sort((a, b) => a - b);
  const size = Math.ceil(counted.length / most);
  const runs = Array.from({ length: Math.ceil(counted.length / size) }, (_, index) =>
    counted.slice(index * size, (index + 1) * size),
  );
  const [unnumbered, init] = [null, -1].map((special) => (distinct.includes(special) ? [[special]] : []));
  return unnumberedLast ? [...init, ...runs, ...unnumbered] : [...unnumbered, ...init, ...runs];
}

/** @param {Block} block */
const range = (block) => (block.length > 1 ? `${block[0]}-${block.at(-1)}` : format.iteration(block[0]));

/** Whether a number may be among those that the address selects, such as "0,5-7". @param {number | null} value @param {string} selected */
function within(value, selected) {
  if (value === null || !selected) return true;
  return selected.split(",").some((span) => {
    const [, low, dash, high] = /(-?\d+)\s*([-–])?\s*(\d+)?/.exec(span.replace("init", "-1")) ?? [];
    return value >= Number(low) && value <= Number(high ?? (dash ? Infinity : low));
  });
}

/** @param {Page} page @param {number} dump @param {Survey} survey */
function grid(page, dump, survey) {
  const { steps, problems, result, plain } = survey;
  const origin = result?.origin;
  const judge = judging(result);
  // A step whose files are all unusable has no tensors, and must not vanish from the map for that.
  const shown = [...steps, ...problems.items.filter((problem) => problem.iteration !== null && problem.rank !== null)];
  const columns = blocks(
    shown.map((step) => step.iteration),
    MOST_COLUMNS,
    plain,
  );
  const rows = blocks(
    shown.map((step) => step.rank),
    MOST_ROWS,
  );
  const [columnOf, rowOf] = [columns, rows].map(
    (axis) => new Map(axis.flatMap((block, index) => block.map((value) => [value, index]))),
  );
  /** @param {{iteration: number | null, rank: number | null}} at */
  const key = (at) => `${rowOf.get(at.rank)} ${columnOf.get(at.iteration)}`;
  const stepsAt = Map.groupBy(steps, key);
  const problemsAt = Map.groupBy(problems.items, key);

  /** @param {Block} iterations @param {Block} ranks */
  const cell = (iterations, ranks) => {
    const here = key({ iteration: iterations[0], rank: ranks[0] });
    const held = stepsAt.get(here) ?? [];
    if (!held.length && !problemsAt.has(here)) return h("td", { title: "not dumped" });
    // A problem of no one rank may hide tensors of any.
    const places = [here, ...(iterations[0] === null ? [] : [key({ iteration: iterations[0], rank: null })])];
    const troubles = places.flatMap((place) => problemsAt.get(place) ?? []);
    const damaged = problems.next !== null || troubles.some((problem) => !problem.pending);
    const state = stateOf(held, damaged, troubles.length > 0, judge);
    const isOrigin = origin && key(origin) === here;
    const verdict = `${STATES[state][1]}${isOrigin ? ", the origin" : ""}`;
    const bad = `${format.count(sum(held, "non_finite"))} of ${format.counted(sum(held, "tensors"), "tensor")}`;
    const when = iterations[0] === null ? (plain ? "Final" : "Constants") : `Iteration ${range(iterations)}`;
    const title = `${when}, rank ${range(ranks)}: ${verdict}. ${bad} with NaN or Inf, ${format.count(unreadIn(held))} not read.`;
    const link = held.length ? closerLook(page, dump, iterations, ranks, plain) : { href: toDump(dump, "problems") };
    return h(
      "td",
      "",
      h(
        "a",
        { ...link, class: `cell ${state}${isOrigin ? " origin" : ""}`, title, "aria-label": title },
        STATES[state][0],
      ),
    );
  };
  const dense = columns.length > 8;
  const head = h(
    "tr",
    "",
    h("td", "muted", "iteration"),
    columns.map((block) =>
      h(
        "th",
        { scope: "col" },
        h("span", "", block[0] === null ? (plain ? "final" : "const") : format.iteration(block[0])),
      ),
    ),
  );
  const body = rows.map((ranks) =>
    h(
      "tr",
      "",
      h("th", { scope: "row" }, `rank ${range(ranks)}`),
      columns.map((iterations) => cell(iterations, ranks)),
    ),
  );
  return h("table", dense ? "map dense" : "map", h("thead", "", head), h("tbody", "", body));
}

/** @param {Api.Health[]} steps @param {"tensors" | "summarised" | "non_finite" | "undecided"} field */
const sum = (steps, field) => steps.reduce((total, step) => total + step[field], 0);

/** @param {Api.Health[]} steps */
const unreadIn = (steps) => sum(steps, "tensors") - sum(steps, "summarised");

/** @param {Api.Health[]} steps @param {boolean} damaged @param {boolean} pending @param {ReturnType<typeof judging>} judge */
function stateOf(steps, damaged, pending, judge) {
  const judged = steps.filter((step) => step.non_finite).map(judge);
  if (judged.includes("non-finite")) return "non-finite";
  if (judged.includes("unjudged")) return "unjudged";
  if (damaged || sum(steps, "undecided")) return "undecided";
  if (pending) return "pending";
  if (!sum(steps, "summarised")) return "unread";
  if (unreadIn(steps)) return "partly";
  return sum(steps, "non_finite") ? "expected" : "finite";
}

/** Tells what a diagnosis makes of a step's NaN and Inf. @param {Api.Diagnosis | null} result */
function judging(result) {
  const origin = result?.origin;
  const setAside = new Set(result?.set_aside.flatMap((group) => group.iterations));
  const reached = new Set([origin?.rank, ...(origin?.ranks_reached ?? []).map(({ rank }) => rank)]);
  return (/** @type {Api.Health} */ { iteration, rank }) => {
    if (origin && iteration === origin.iteration && reached.has(rank)) return "non-finite";
    if (origin && iteration !== null && iteration > (origin.iteration ?? Infinity)) return "non-finite";
    const expected =
      iteration === null ? result?.set_aside.some((group) => group.tensor.iteration === null) : setAside.has(iteration);
    return expected ? "expected" : "unjudged";
  };
}

/** A block zooms in, and a single step lists its tensors. @param {Page} page @param {number} dump @param {Block} iterations @param {Block} ranks @param {boolean} plain */
function closerLook(page, dump, iterations, ranks, plain) {
  const rank = range(ranks);
  if (iterations[0] === null) return { href: toDump(dump, "tensors", { role: plain ? "" : "constant", rank }) };
  const step = { iteration: range(iterations), rank };
  return iterations.length > 1 || ranks.length > 1 ? page.changing(step) : { href: toDump(dump, "tensors", step) };
}
