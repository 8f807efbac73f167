// A dump at a glance: the diagnosis as the headline, its health over iterations and ranks, and its trends.

import { toDump } from "../core/addresses.js";
import { get, getDump, send, unfinished } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { action } from "../parts/controls.js";
import { latestDiagnosis } from "../parts/diagnoses.js";
import { coverage, eventsOf, jobState } from "../parts/jobs.js";
import { card, empty, muted, notice } from "../parts/layout.js";
import { breakable } from "../parts/names.js";
import { evidence, headline, otherOriginsCard, pathCard, setAsideCard } from "./diagnosis.js";
import { findingsCards } from "./findings.js";
import { healthMap } from "./health-map.js";
import { layersCard, markOf, trainingCard } from "./trends.js";

/** @import { Page } from "../core/page.js" */
/** @import { DiagnosisJob } from "../parts/diagnoses.js" */

// A look at a dump of many files takes long, and the last answer need not wait for it.
const LONGEST_LOOK_MS = 1000;
/** @type {Api.Trends} */
const NO_TRENDS = { job: null, training: [], layers: [], evidence: [] };

/** The latest diagnosis, with its own trends. @param {number} id */
async function diagnosisOf(id) {
  const { job, answer } = await latestDiagnosis(id);
  /** @type {Api.Trends} */
  const trends = await get(`dumps/${id}/trends`);
  // In a live run the next diagnosis may have ended meanwhile. Its curves only go further, but its findings may differ.
  const own = trends.job === answer?.id ? trends : answer?.following ? { ...trends, evidence: [] } : NO_TRENDS;
  return { job, answer, trends: { ...own, job: null } };
}

/** @param {Page} page @param {number} id */
export function overviewView(page, id) {
  const events = eventsOf(id, "diagnose", "index");
  /**
   * @param {(result: Api.Diagnosis, trends: Api.Trends) => import("../core/dom.js").Child} draw
   * @param {string[]} parameters
   */
  const ofResult = (draw, parameters = []) =>
    page.region({
      events: (event) =>
        event.dump === id && event.type === "job" && event.data.kind === "diagnose" && !unfinished(event.data),
      parameters,
      load: async () => {
        const found = await diagnosisOf(id).catch(() => null); // the headline says what is wrong
        return found?.answer?.result ? { result: found.answer.result, trends: found.trends } : null;
      },
      draw: (found) => found && draw(found.result, found.trends),
    });

  return [
    page.region({ events, load: () => getDump(id), draw: summaryLine }),
    h(
      "div",
      "columns wide-left",
      h("section", { class: "card headline", "aria-label": "Diagnosis" }, headlineRegion(page, id)),
      h(
        "div",
        "",
        card("Health", muted("Open a cell to look closer."), healthMap(page, id)),
        ofResult(({ origin, notes }) => origin && evidence(id, origin, notes)),
      ),
    ),
    ofResult(
      (result, trends) => [
        trainingCard(trends, markOf(result)),
        layersCard(page, id, trends, markOf(result)),
        findingsCards(result, trends.evidence),
        result.origin && pathCard(id, result.origin.path),
        otherOriginsCard(id, result.other_origins ?? []),
        setAsideCard(result.set_aside),
      ],
      ["layers"],
    ),
  ];
}

/** @param {Page} page @param {number} id */
function headlineRegion(page, id) {
  /** @returns {Promise<DiagnosisJob>} */
  const diagnose = () => send("POST", `dumps/${id}/diagnoses`);
  // Once for each visit, so that a dump that keeps changing is not diagnosed without end.
  let mayStart = page.writable;
  // A visit has the server look at the disk once. After that, events tell of any change.
  /** @type {Promise<unknown> | undefined} */
  let look;
  return page.region({
    events: eventsOf(id, "diagnose", "index"),
    load: async () => {
      look ??= get(`dumps/${id}`).catch((error) => {
        look = undefined;
        throw error;
      });
      const wait = new Promise((resolve) => setTimeout(resolve, LONGEST_LOOK_MS, true));
      const looking = await Promise.race([look.then(() => false), wait]);
      if (looking) Promise.allSettled([look]).then(() => page.notice());
      let [dump, { job, answer, trends }] = await Promise.all([getDump(id), diagnosisOf(id)]);
      if (mayStart && !looking && dump.indexed && dump.counts.tensors) {
        mayStart = false;
        const outdated = !job || (!unfinished(job) && (job.stale || job.state === "failed"));
        if (job?.request.select || (outdated && !dump.follow)) job = await diagnose();
      }
      /** @type {Api.Job} */
      const index = await get(`jobs/${dump.job}`);
      // Following's own jobs come and go every second, so they show only until there is an answer.
      const isRoutine = (/** @type {Api.Job} */ each) => each.following && unfinished(each) && answer;
      return {
        ...{ dump, looking, evidence: trends.evidence[0] },
        answer: answer && dump.follow && job?.state !== "failed" ? { ...answer, stale: false } : answer,
        job: job && isRoutine(job) ? answer : job,
        index: isRoutine(index) ? null : index,
      };
    },
    draw: ({ dump, job, answer, index, evidence, looking }) => [
      looking && notice("unknown", "Looking for files that have changed. Until then, what follows may be out of date."),
      index && !(index.error && index.error === job?.error) && jobState(index, page.writable),
      dump.select && partial(page, dump, dump.select),
      dump.counts.problems > 0 &&
        !(job?.result && job.coverage.unreadable) &&
        notice(
          "warn",
          h("a", { href: toDump(id, "problems") }, format.counted(dump.counts.problems, "file")),
          " could not be used.",
        ),
      isWaiting(dump)
        ? empty("Waiting for the run", "Nothing has been written here yet. The diagnosis follows as iterations arrive.")
        : [
            job ? jobState(job, page.writable) : notDiagnosed(page, dump),
            answer?.result && headline(answer, answer.result, dump.growing, evidence),
            job &&
              !unfinished(job) &&
              h(
                "footer",
                "",
                coverage(answer ?? job),
                h("span", "grow"),
                page.writable && action("Diagnose again", diagnose, "plain"),
              ),
          ],
    ],
  });
}

/** @param {Api.Dump} dump */
export const isWaiting = ({ follow, counts }) => follow && !counts.tensors && !counts.problems;

/** @param {Page} page @param {Api.Dump} dump @param {Api.Select} select */
function partial(page, dump, select) {
  const widen = async () => {
    await send("PATCH", `dumps/${dump.id}`, { select: null });
    if (!dump.follow) await send("POST", `dumps/${dump.id}/diagnoses`);
  };
  const box = notice(
    "warn",
    `Only ${format.selection(select)} of this dump are registered, and answers cover only that.`,
  );
  if (page.writable) box.append(action("Register all of it", widen));
  return box;
}

/** @param {Api.Dump} dump */
function summaryLine({ format: layout, counts, bytes, path, follow, pending_files: pending }) {
  const figures = [
    layout,
    format.counted(counts.tensors, "tensor"),
    counts.statistics_only > 0 && `${format.count(counts.statistics_only)} with statistics only`,
    format.counted(counts.nodes, "node"),
    bytes > 0 && format.bytes(bytes),
    follow && "following",
    pending > 0 && `${format.counted(pending, "file")} still being written`,
  ];
  return h(
    "p",
    "row muted summary",
    figures.filter(Boolean).join(" · "),
    h("span", "grow"),
    h("code", "", breakable(path)),
  );
}

/** @param {Page} page @param {Api.Dump} dump */
function notDiagnosed(page, dump) {
  if (!dump.indexed) return empty("Not diagnosed yet", "A diagnosis needs the whole index first.");
  if (!dump.counts.tensors)
    return empty(
      "Nothing to diagnose",
      "This directory holds no tensors. Check that the run's dump settings select some.",
    );
  return empty(
    "Not diagnosed yet",
    !page.writable && !dump.follow && "This token may only read. Someone with the full token can start a diagnosis.",
  );
}
