// Calls to the public HTTP API.

import { ROOT, token } from "./token.js";

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

export class ApiError extends Error {
  /** @param {number} status 0 when the server did not answer @param {string} detail */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/** Leaves out what is empty. @param {Query} query */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined && value !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {string} path under /api/v1 @param {Query} query */
export const apiUrl = (path, query = {}) => new URL(`api/v1/${path}${queryString(query)}`, ROOT);

/** Throws an `ApiError` unless the answer is a success. @param {URL} url @param {RequestInit} options */
export async function request(url, options = {}) {
  const headers = { Authorization: `Bearer ${token()}`, "Content-Type": "application/json" };
  const response = await fetch(url, { headers, ...options }).catch(() => {
    throw new ApiError(0, "The server does not answer. Check that it is running, and any tunnel to it.");
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("token-refused"));
  // A proxy's error page is no problem document.
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(response.status, problem.detail ?? `The server answered ${response.status}. Try again.`);
}

/** @template Answer @param {string} path @param {Query} [query] @param {AbortSignal} [signal] @returns {Promise<Answer>} */
export async function get(path, query, signal) {
  return (await request(apiUrl(path, query), { signal })).json();
}

/**
 * Every item of a list, or its pages until there are `most`.
 * @template Item @param {string} path @param {Query} [query] @param {AbortSignal} [signal] @returns {Promise<Item[]>}
 */
export async function getAll(path, query, signal, most = Infinity) {
  const items = [];
  /** @type {string | null} */
  let cursor = null;
  do {
    /** @type {Api.Page<Item>} */
    const page = await get(path, { ...query, limit: 10_000, cursor }, signal);
    items.push(...page.items);
    cursor = page.next;
  } while (cursor && items.length < most);
  return items;
}

/** @template Answer @param {string} method @param {string} path @param {object} [body] @returns {Promise<Answer>} */
export async function send(method, path, body) {
  const response = await request(apiUrl(path), { method, body: JSON.stringify(body) });
  return JSON.parse((await response.text()) || "null");
}

/**
 * Newest first.
 * @template Result
 * @param {number} dump @param {Api.Job["kind"]} kind @param {number} limit @returns {Promise<Api.Job<Result>[]>}
 */
export async function latestJobs(dump, kind, limit = 1) {
  /** @type {Api.Page<Api.Job<Result>>} */
  const page = await get("jobs", { dump, kind, order: "newest", limit });
  return page.items;
}

/** @param {Api.Job} job */
export const unfinished = (job) => job.state === "queued" || job.state === "running";

/** As the catalog has it, without a look at the disk. @param {number} id @returns {Promise<Api.Dump>} */
export const getDump = (id) => get(`dumps/${id}`, { refresh: "false" });
