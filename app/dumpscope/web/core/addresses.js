// The addresses by which views link to each other.

import { queryString } from "./api.js";

/** @import { Query } from "./api.js" */

/** @param {number} dump @param {string} tab @param {Query} query */
export const toDump = (dump, tab = "", query = {}) => `#/dumps/${dump}${tab && `/${tab}`}${queryString(query)}`;

/** @param {number} dump @param {number} node @param {Query} query */
export const toNode = (dump, node, query = {}) => toDump(dump, "nodes", { node, ...query });

/** A pair is known by its left tensor. @param {{id: number, dump: number}} job @param {number | undefined} left */
export const toPair = (job, left) => toDump(job.dump, "compare/pair", { job: job.id, left });

/** @param {number} dump @param {number} tensor @param {Query} query */
export const toTensor = (dump, tensor, query = {}) => toDump(dump, `tensors/${tensor}`, query);
