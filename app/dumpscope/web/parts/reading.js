// Reading what no job has needed yet, since indexing reads no values and a diagnosis stops early.

import { getAll, send } from "../core/api.js";
import { action } from "./controls.js";

// Disabled, so that other checks leave it out.
export const WATCHPOINT = {
  name: "NaN or Inf, inputs included",
  condition: "general_overflow",
  targets: [{ io: ["input", "output", "parameter"] }],
  enabled: false,
};

/** @param {string} text @param {number} dump @param {Partial<Api.Select>} [select] */
export function readButton(text, dump, select) {
  const button = action(text, async () => {
    /** @type {Api.Watchpoint[]} */
    const present = await getAll(`dumps/${dump}/watchpoints`);
    /** @type {Api.Watchpoint} */
    const watchpoint =
      present.find(({ name }) => name === WATCHPOINT.name) ??
      (await send("POST", `dumps/${dump}/watchpoints`, WATCHPOINT));
    await send("POST", `dumps/${dump}/checks`, { watchpoints: [watchpoint.id], select });
  });
  button.title = `Runs a check with the watchpoint "${WATCHPOINT.name}".`;
  return button;
}
