// A job's state, and what its answer rests on.

import { send, unfinished } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, counted } from "../core/format.js";
import { action } from "./controls.js";
import { badge, muted, notice, prose } from "./layout.js";

/** Each kind's name, and what it is doing. */
const KINDS = {
  index: ["indexing", "Indexing"],
  check: ["check", "Checking"],
  diagnose: ["diagnosis", "Diagnosing"],
  compare: ["comparison", "Comparing"],
  summarise: ["reading", "Reading"],
};

/** @param {number | null | undefined} seconds */
function timeLeft(seconds) {
  if (!seconds) return ""; // what follows the last step, such as the findings, has no estimate
  return `, ${seconds < 90 ? counted(Math.ceil(seconds), "second") : counted(Math.round(seconds / 60), "minute")} left`;
}

/** A job that is on its way, failed or was cancelled; nothing for one that succeeded. @param {Api.Job} job @param {boolean} writable */
export function jobState(job, writable) {
  if (job.state === "failed") return notice("bad", `The ${KINDS[job.kind][0]} failed. ${job.error}`);
  if (job.state === "cancelled") return notice("warn", `The ${KINDS[job.kind][0]} was cancelled, so it is incomplete.`);
  if (!unfinished(job)) return null;
  const { done, total } = job.progress;
  return h(
    "div",
    { class: "progress", role: "status" },
    h("span", "", job.state === "queued" ? "Queued" : KINDS[job.kind][1]),
    h("progress", { "aria-label": "Progress", ...(total ? { max: total, value: done } : {}) }),
    job.steps && muted(`${count(job.steps.done)} of ${counted(job.steps.total, "step")}${timeLeft(job.seconds_left)}`),
    writable && action("Cancel", () => send("POST", `jobs/${job.id}/cancel`)),
  );
}

/** Why a finished job that found nothing is not clean, and whether its answer is out of date. @param {Api.Job} job */
export function caveats({ kind, state, verdict, reasons, stale }) {
  if (state !== "succeeded") return [];
  const changed = stale ? [`The dump has changed since this ${KINDS[kind][0]}.`] : [];
  return [...changed, ...(verdict === "incomplete" ? reasons : [])].map((reason) => notice("warn", prose(reason)));
}

/** Whether a job found nothing, missed nothing, and is about the dump as it is. @param {Api.Job} job */
export const isClean = ({ verdict, stale }) => verdict === "clean" && !stale;

/** @param {Api.Job} job */
export function coverage({
  coverage: { checked, statistics_only, undecided, unreadable },
  request,
  verdict,
  following,
}) {
  const narrowed = Object.entries((!following && request.select) || {}).filter(([, value]) => value !== null);
  return h(
    "span",
    "row coverage",
    muted(
      `${counted(checked, "tensor")} checked`,
      statistics_only > 0 && `, ${count(statistics_only)} by statistics only`,
    ),
    narrowed.map(([what, value]) => badge("warn", `only ${what} ${value}`)),
    undecided > 0 &&
      (verdict === "clean"
        ? muted(
            `· ${count(undecided)} passed over by a rule that does not apply to ${undecided > 1 ? "them" : "it"}, as when an earlier iteration or the values are missing`,
          )
        : [
            badge("warn", `${count(undecided)} undecided`),
            muted("because values, finite figures or a tensor to compare with are missing"),
          ]),
    unreadable > 0 && badge("warn", `${count(unreadable)} unreadable`),
  );
}

/** Picks the events of one dump: its own, and those of some kinds of job, or of all. @param {number} dump @param {Api.Job["kind"][]} kinds */
export function eventsOf(dump, ...kinds) {
  return (/** @type {Api.Event} */ event) =>
    event.dump === dump &&
    (event.type === "dump" || (event.type === "job" && (!kinds.length || kinds.includes(event.data.kind))));
}
