// Reading what no job has needed yet, since indexing reads no values and a diagnosis stops early.

import { send } from "../core/api.js";
import { action } from "./controls.js";

/** @param {string} text @param {number} dump @param {Partial<Api.Select>} [select] */
export const readButton = (text, dump, select) =>
  action(text, () => send("POST", `dumps/${dump}/summaries`, { select }));
