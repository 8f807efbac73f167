// The diagnosis that the views of a dump rest on.

import { get, latestJobs } from "../core/api.js";

/** @typedef {Api.Job<Api.Diagnosis>} DiagnosisJob */

/**
 * The latest `job`, and the latest that has an `answer`, which stays in view while another runs or after one fails.
 * @param {number} dump @returns {Promise<{job?: DiagnosisJob, answer?: DiagnosisJob}>}
 */
export async function latestDiagnosis(dump) {
  /** @type {DiagnosisJob[]} */
  const [job] = await latestJobs(dump, "diagnose");
  if (!job || job.state === "succeeded") return { job, answer: job };
  /** @type {Api.Page<DiagnosisJob>} */
  const { items } = await get("jobs", { dump, kind: "diagnose", state: "succeeded", order: "newest", limit: 1 });
  return { job, answer: items[0] };
}
