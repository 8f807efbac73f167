// A dump's latest check, and how its watchpoints have changed since.

import { getAll, latestJobs } from "../core/api.js";
import { eventsOf } from "../parts/jobs.js";

/** @typedef {Api.Job<Api.CheckResult>} CheckJob */

/** Picks the events that outdate it. @param {number} dump */
export const checkEvents = (dump) => (/** @type {Api.Event} */ event) =>
  (event.dump === dump && event.type === "watchpoint") || eventsOf(dump, "check")(event);

/** `edited` has the ids of the watchpoints that were added, changed or deleted after it began. @param {number} dump */
export async function latestCheck(dump) {
  /** @type {[CheckJob[], Api.Watchpoint[]]} */
  const [jobs, watchpoints] = await Promise.all([latestJobs(dump, "check"), getAll(`dumps/${dump}/watchpoints`)]);
  const job = jobs.at(0);
  /** @type {{data: Api.Watchpoint}[]} */
  const changes = job
    ? await getAll("events", { dump, type: "watchpoint", after: job.seq }).catch(() => []) // events expire before jobs do
    : [];
  return { job, watchpoints, edited: changes.map(({ data }) => data.id) };
}
