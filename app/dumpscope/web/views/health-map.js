// Iterations by ranks, coloured by health. A long run is drawn in blocks, each as bad as its worst part.

import { toDump } from "../core/addresses.js";
import { get, getAll, latestJobs, unfinished } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { eventsOf, jobState } from "../parts/jobs.js";
import { empty, muted } from "../parts/layout.js";
import { readButton } from "../parts/reading.js";

/** @import { Page } from "../core/page.js" */
/** @typedef {{steps: Api.Health[], problems: Api.Page<Api.Problem>, origin?: Api.Origin | null, check?: Api.Job}} Survey */
/** @typedef {(number | null)[]} Block */

const [MOST_COLUMNS, MOST_ROWS] = [20, 16];
/** Worst first. */
const STATES = {
  "non-finite": ["✕", "NaN or Inf"],
  undecided: ["?", "unreadable or undecided"],
  unread: ["", "not read"],
  partly: ["◐", "finite as far as read"],
  finite: ["✓", "all finite"],
};

/** @param {Page} page @param {number} dump */
export function healthMap(page, dump) {
  return page.region({
    parameters: ["iteration", "rank"],
    events: eventsOf(dump),
    /** @returns {Promise<Survey>} */
    load: async (signal) => {
      /** @type {[Api.Health[], Survey["problems"], Api.Job<Api.Diagnosis>[], Api.Job[]]} */
      const [steps, problems, [diagnosis], [check]] = await Promise.all([
        getAll(
          `dumps/${dump}/overview`,
          { iteration: page.parameter("iteration"), rank: page.parameter("rank") },
          signal,
        ),
        get(`dumps/${dump}/problems`, { limit: 10_000 }, signal),
        latestJobs(dump, "diagnose"),
        latestJobs(dump, "check"),
      ]);
      return { steps, problems: { ...problems, seq: 0 }, origin: diagnosis?.result?.origin, check };
    },
    draw: (survey) => {
      const zoomedOut =
        (page.parameter("iteration") || page.parameter("rank")) &&
        h("a", page.changing({ iteration: "", rank: "" }), "Show the whole run");
      if (!survey.steps.length) return empty("No tensors", zoomedOut || "Indexing has found none.");
      const cells = grid(page, dump, survey);
      const unread = survey.steps.reduce((sum, step) => sum + step.tensors - step.summarised, 0);
      const legend = Object.entries(STATES).flatMap(([state, [sign, words]]) =>
        cells.querySelector(`.${state}`) ? h("span", "row", h("span", `cell ${state}`, sign), words) : [],
      );
      const reading = survey.check && unfinished(survey.check) && jobState(survey.check, page.writable);
      return [
        h("div", "scroll padded", cells),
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

/** @param {(number | null)[]} values @param {number} most @returns {Block[]} */
function blocks(values, most) {
  const distinct = [...new Set(values)];
  const counted = distinct.flatMap((value) => (value === null || value < 0 ? [] : value)).sort((a, b) => a - b);
  const size = Math.ceil(counted.length / most);
  const runs = Array.from({ length: Math.ceil(counted.length / size) }, (_, index) =>
    counted.slice(index * size, (index + 1) * size),
  );
  return [...[null, -1].filter((special) => distinct.includes(special)).map((special) => [special]), ...runs];
}

/** @param {Block} block */
const range = (block) => (block.length > 1 ? `${block[0]}-${block.at(-1)}` : format.iteration(block[0]));

/** @param {Page} page @param {number} dump @param {Survey} survey */
function grid(page, dump, { steps, problems, origin }) {
  // A step whose files are all unusable has no tensors, and must not vanish from the map for that.
  const located = problems.items.filter((problem) => problem.iteration !== null && problem.rank !== null);
  const shown = page.parameter("iteration") || page.parameter("rank") ? steps : [...steps, ...located];
  const columns = blocks(
    shown.map((step) => step.iteration),
    MOST_COLUMNS,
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
  const damaged = new Set(located.map(key));

  /** @param {Block} iterations @param {Block} ranks */
  const cell = (iterations, ranks) => {
    const here = key({ iteration: iterations[0], rank: ranks[0] });
    const held = stepsAt.get(here) ?? [];
    const suspect = damaged.has(here) || problems.next !== null;
    if (!held.length && !damaged.has(here)) return h("td", { title: "not dumped" });
    /** @param {"tensors" | "summarised" | "non_finite" | "undecided"} field */
    const sum = (field) => held.reduce((total, step) => total + step[field], 0);
    const unread = sum("tensors") - sum("summarised");
    const state = sum("non_finite")
      ? "non-finite"
      : suspect || sum("undecided")
        ? "undecided"
        : !sum("summarised")
          ? "unread"
          : unread
            ? "partly"
            : "finite";
    const isOrigin = origin && key(origin) === here;
    const title = `Iteration ${range(iterations)}, rank ${range(ranks)}: ${STATES[state][1]}${isOrigin ? ", the origin" : ""}. ${format.count(sum("non_finite"))} of ${format.counted(sum("tensors"), "tensor")} with NaN or Inf, ${format.count(unread)} not read.`;
    const zoom = page.changing({ iteration: iterations[0] === null ? "" : range(iterations), rank: range(ranks) });
    const link =
      iterations.length > 1 || ranks.length > 1
        ? zoom
        : !held.length
          ? { href: toDump(dump, "problems") }
          : iterations[0] === null
            ? { href: toDump(dump, "tensors", { role: "constant", rank: ranks[0] }) }
            : { href: toDump(dump, "tensors", { iteration: iterations[0], rank: ranks[0] }) };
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
      h("th", { scope: "col" }, h("span", "", block[0] === null ? "const" : format.iteration(block[0]))),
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
