// A dump at a glance: the diagnosis as the headline, and its health over iterations and ranks.

import { toDump } from "../core/addresses.js";
import { get, getDump, latestJobs, send, unfinished } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { action } from "../parts/controls.js";
import { coverage, eventsOf, jobState } from "../parts/jobs.js";
import { card, empty, muted, notice } from "../parts/layout.js";
import { breakable } from "../parts/names.js";
import { evidence, headline, otherOriginsCard, pathCard, setAsideCard } from "./diagnosis.js";
import { findingsCards } from "./findings.js";
import { healthMap } from "./health-map.js";

/** @import { Page } from "../core/page.js" */
/** @import { DiagnosisJob } from "./diagnosis.js" */

/** @param {Page} page @param {number} id */
export function overviewView(page, id) {
  const events = eventsOf(id, "diagnose", "index");
  /** @returns {Promise<DiagnosisJob>} */
  const diagnose = () => send("POST", `dumps/${id}/diagnoses`);
  // Once for each visit, so that a dump that keeps growing is not diagnosed without end.
  let mayStart = page.writable;
  // A visit has the server look at the disk once. After that, events tell of any change.
  let looked = false;

  const diagnosis = page.region({
    events,
    load: async () => {
      if (!looked) await get(`dumps/${id}`);
      looked = true;
      /** @type {[Api.Dump, (DiagnosisJob | undefined)[]]} */
      let [dump, [job]] = await Promise.all([getDump(id), latestJobs(id, "diagnose")]);
      if (mayStart && dump.indexed && dump.counts.tensors) {
        mayStart = false;
        if (!job || (!unfinished(job) && (job.stale || job.request.select || job.state === "failed")))
          job = await diagnose();
      }
      /** @type {[Api.Job, DiagnosisJob | undefined]} */
      const [index, answer] = await Promise.all([get(`jobs/${dump.job}`), answerBehind(job)]);
      return { dump, job, answer, index: dump.indexed && dump.follow && unfinished(index) ? null : index };
    },
    draw: ({ dump, job, answer, index }) => [
      index && !(index.error && index.error === job?.error) && jobState(index, page.writable),
      dump.select && notice("warn", "Only a selection of this dump is registered, and answers cover only that."),
      dump.counts.problems > 0 &&
        !(job?.result && job.coverage.unreadable) &&
        notice(
          "warn",
          h("a", { href: toDump(id, "problems") }, format.counted(dump.counts.problems, "file")),
          " could not be used.",
        ),
      job ? jobState(job, page.writable) : notDiagnosed(page, dump),
      answer?.result && headline(answer, answer.result),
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
  });

  /** @param {(result: Api.Diagnosis) => import("../core/dom.js").Child} draw */
  const ofResult = (draw) =>
    page.region({
      events,
      load: () =>
        latestJobs(id, "diagnose")
          .then(([job]) => answerBehind(job))
          .catch(() => undefined), // the headline says what is wrong
      draw: (job) => job?.result && draw(job.result),
    });

  return [
    page.region({ events, load: () => getDump(id), draw: summaryLine }),
    h(
      "div",
      "columns wide-left",
      h("section", { class: "card headline", "aria-label": "Diagnosis" }, diagnosis),
      h(
        "div",
        "",
        card("Health", muted("Open a cell to look closer."), healthMap(page, id)),
        ofResult(({ origin, notes }) => origin && evidence(id, origin, notes)),
      ),
    ),
    ofResult(findingsCards),
    ofResult(({ origin, other_origins, set_aside }) => [
      origin && pathCard(id, origin.path),
      otherOriginsCard(id, other_origins ?? []),
      setAsideCard(set_aside),
    ]),
  ];
}

/** The diagnosis to show: the latest or, if that failed, the one before it. @param {DiagnosisJob} [job] @returns {Promise<DiagnosisJob | undefined>} */
async function answerBehind(job) {
  if (job?.state !== "failed") return job?.state === "succeeded" ? job : undefined;
  const query = { dump: job.dump, kind: "diagnose", state: "succeeded", order: "newest", limit: 1 };
  return (await get("jobs", query)).items[0];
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
    !page.writable && "This token may only read. Someone with the full token can start a diagnosis.",
  );
}
