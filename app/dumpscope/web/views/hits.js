// Hits, counted in groups by the server and listed a page at a time, so that their number does not matter.

import { get, unfinished } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { isClean } from "../parts/jobs.js";
import { badge, choice, empty, muted, pager, table } from "../parts/layout.js";
import { name, nodeLink, shortLocation, tensorLink } from "../parts/names.js";
import { checkEvents, latestCheck } from "./checks.js";

/** @import { Page } from "../core/page.js" */

/** @type {[string, string][]} */
const GROUPINGS = [
  ["watchpoint", "Watchpoint"],
  ["node", "Node"],
  ["op_type", "Operation"],
  ["iteration", "Iteration"],
  ["rank", "Rank"],
];
/** @type {[string, string][]} */
const OUTCOMES = [
  ["met", "Met"],
  ["undecided", "Undecided"],
];
/** @type {Record<string, string>} */
const OBSTACLES = {
  nan: "holds NaN",
  inf: "holds Inf",
  no_previous: "no earlier iteration",
  no_graph: "may be a gradient that a loss scaler dealt with",
  no_peers: "no other rank",
  no_values: "needs values",
  empty: "is empty",
};

/** @type {Record<string, string>} */
const PLAIN_FINDINGS = {
  has_nan: "NaN",
  has_inf: "Inf",
  general_overflow: "NaN or Inf",
  is_overflow: "device overflow",
};

/** @param {Page} page @param {number} dump */
export function hitsRegion(page, dump) {
  return page.region({
    parameters: ["of", "outcome", "by", "group", "groups", "cursor"],
    events: checkEvents(dump),
    load: (signal) => load(page, dump, signal),
    draw: (found) => {
      if (!found)
        return empty(
          "Nothing has been checked",
          page.writable && "Add a watchpoint and run a check. Hits appear here as they are found.",
        );
      const { job, groups, hits, names, by, scopes, watchpoints, edited } = found;
      const cleared = ["group", "groups", "cursor"];
      const filters = h(
        "div",
        "row padded",
        choice(page, "of", scopes, cleared),
        choice(page, "outcome", OUTCOMES, cleared),
        h("span", "grow"),
        muted("Group by"),
        choice(page, "by", GROUPINGS, cleared),
      );
      if (!groups.items.length) return [filters, nothing(page, job, watchpoints, edited.length > 0)];
      return [
        filters,
        groupList(page, groups.items, by, names),
        pager(page, "groups", groups.next),
        hitTable(dump, hits.items, watchpoints),
        pager(page, "cursor", hits.next),
      ];
    },
  });
}

/** @param {Page} page @param {number} dump @param {AbortSignal} signal */
async function load(page, dump, signal) {
  const { job, watchpoints, edited } = await latestCheck(dump);
  if (!job) return null;
  /** @type {[string, string][]} */
  const scopes = [
    ["latest", "Latest check"],
    ["all", "All checks"],
  ];
  // A check that following started lists only what is new.
  if (job.following) scopes.reverse();
  const path = page.oneOf("of", scopes) === "all" ? `dumps/${dump}/hits` : `jobs/${job.id}/hits`;
  const [by, outcome] = [page.oneOf("by", GROUPINGS), page.oneOf("outcome", OUTCOMES)];
  /** @type {Api.Page<Api.HitGroup>} */
  const groups = await get(`${path}/groups`, { by, outcome, limit: 100, cursor: page.parameter("groups") }, signal);
  // The address may name a group that a later check no longer has.
  const group = groups.items.find(({ key }) => String(key) === page.parameter("group"))?.key;
  /** @type {Api.Page<Api.Hit>} */
  const hits = await get(path, { [by]: group, outcome, limit: 50, cursor: page.parameter("cursor") }, signal);
  // A hit has the name of a watchpoint that is in no list, such as one of the default set.
  const named = [
    ...hits.items.map((hit) => [hit.watchpoint, hit.name]),
    ...watchpoints.map(({ id, name }) => [id, name]),
  ];
  return { job, groups, hits, by, scopes, watchpoints, edited, names: Object.fromEntries(named) };
}

/** @param {Page} page @param {Api.Job<Api.CheckResult>} job @param {Api.Watchpoint[]} watchpoints @param {boolean} edited */
function nothing(page, job, watchpoints, edited) {
  if (unfinished(job)) return empty("None so far");
  if (page.parameter("outcome") === "undecided") return empty("No undecided hits");
  if (edited)
    return empty("Not checked with these watchpoints", "The latest check had no hits, and ran before they changed.");
  const idle = watchpoints.filter(
    ({ id, optional }) => job.result?.inert.includes(id) || (!optional && job.result?.unmatched.includes(id)),
  );
  if (idle.length)
    return empty(
      "Not every watchpoint could hit",
      `${idle.map((each) => each.name).join(", ")}: no tensor is selected, or none can pass.`,
    );
  if (job.following && job.verdict === "clean")
    return empty("None so far", "Each new iteration is checked as it arrives.");
  if (isClean(job))
    return empty("No hits", `The latest check judged ${format.counted(job.coverage.checked, "tensor")}.`);
  return empty(
    "No hits in what could be checked",
    job.coverage.undecided
      ? h("a", page.changing({ outcome: "undecided" }), "See what could not be decided")
      : "The latest check did not cover everything: see above.",
  );
}

/** @param {Page} page @param {Api.HitGroup[]} groups @param {string} by @param {Record<string, string>} names */
function groupList(page, groups, by, names) {
  const most = Math.max(...groups.map((group) => group.count));
  const rows = groups.map(({ key, count }) => {
    const chosen = key !== null && String(key) === page.parameter("group");
    const title =
      by === "watchpoint"
        ? (names[String(key)] ?? `deleted watchpoint ${key}`)
        : by === "node"
          ? name(String(key))
          : typeof key === "string"
            ? key
            : `${key === null ? "" : by} ${format.iteration(key)}`;
    const link = key === null ? {} : page.changing({ group: chosen ? "" : key, cursor: "" });
    return h(
      "a",
      { ...link, name: `group ${key}`, "aria-current": chosen && "true" },
      h("span", "", title),
      h("progress", { max: most, value: count, "aria-hidden": "true" }),
      h("span", "numeric", format.count(count)),
    );
  });
  return h("div", "groups bounded", rows);
}

/** @param {number} dump @param {Api.Hit[]} hits @param {Api.Watchpoint[]} watchpoints */
function hitTable(dump, hits, watchpoints) {
  /** @param {Api.Hit} hit */
  const rule = (hit) => {
    const now = watchpoints.find(({ id }) => id === hit.watchpoint);
    return [now?.name ?? hit.name, now && now.revision !== hit.revision && h("small", "", "before an edit")];
  };
  return table(hits, [
    ["Watchpoint", rule],
    ["Node", (hit) => [nodeLink(dump, hit.tensor, hit.tensor), shortLocation(hit)], "fill"],
    ["Tensor", (hit) => tensorLink(hit.tensor)],
    ["Iteration", (hit) => format.iteration(hit.tensor.iteration, hit.tensor), "numeric"],
    ["Rank", (hit) => hit.tensor.rank, "numeric"],
    ["Found", evidence, "evidence"],
  ]);
}

/** @param {Api.Hit} hit */
function evidence({ parameters, errors, note, outcome, condition }) {
  const passed = parameters
    .filter((each) => each.hit)
    .map(({ name, actual, value }) => {
      const [, statistic, comparison] = /^(.*)_(gt|ge|lt|le)$/.exec(name === "param" ? condition : name) ?? [];
      const sign = { gt: ">", ge: "≥", lt: "<", le: "≤" }[comparison];
      const [found, limit] = format.apart(actual, value);
      return h("div", "", muted(statistic ?? name), ` ${found} `, muted(`${sign ?? "against"} ${limit}`));
    });
  const obstacles = errors.map((error) => badge(outcome === "met" ? "bad" : "warn", OBSTACLES[error] ?? error));
  return passed.length || obstacles.length || note
    ? [passed, obstacles, note && h("small", "", note)]
    : muted(PLAIN_FINDINGS[condition] ?? condition);
}
