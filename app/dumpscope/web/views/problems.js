// The files of a dump that could not be used.

import { get, getDump } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { eventsOf, jobState } from "../parts/jobs.js";
import { badge, card, empty, muted, pager, table } from "../parts/layout.js";
import { breakable } from "../parts/names.js";

/** @param {import("../core/page.js").Page} page @param {number} id */
export function problemsView(page, id) {
  const list = page.region({
    parameters: ["cursor"],
    events: eventsOf(id),
    /** @returns {Promise<[Api.Page<Api.Problem>, Api.Job]>} */
    load: async () => {
      const dump = await getDump(id);
      return Promise.all([
        get(`dumps/${id}/problems`, { limit: 200, pending: "true", cursor: page.parameter("cursor") }),
        get(`jobs/${dump.job}`),
      ]);
    },
    draw: ([{ items, next }, index]) => [
      jobState(index, page.writable),
      items.length
        ? table(items, [
            ["File", (problem) => h("code", "", breakable(problem.file)), "wrap"],
            [
              "Why",
              (problem) => [problem.pending && [badge("unknown", "still being written"), " "], problem.reason],
              "wrap",
            ],
            [
              "Iteration",
              (problem) => (problem.iteration === null ? "–" : format.iteration(problem.iteration)),
              "numeric",
            ],
            ["Rank", (problem) => problem.rank ?? "–", "numeric"],
          ])
        : empty("No problems so far", "Damage inside a file shows once a check or a diagnosis reads it."),
      pager(page, "cursor", next),
    ],
  });
  return card("Problems", muted("No answer covers what these files hold."), list);
}
