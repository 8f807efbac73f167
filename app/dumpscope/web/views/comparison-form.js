// The form that starts a comparison. It begins with the options of the one in view.

import { toDump } from "../core/addresses.js";
import { send } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import * as format from "../core/format.js";
import { checkbox, FieldError, field, form, input, numberIn, refusedAt, select, submitButton } from "../parts/forms.js";
import { ROLES } from "./tensors.js";

/** @import { Values } from "../parts/forms.js" */
/** @typedef {Api.Job["request"]} Request */

const LARGEST_MAPPING_BYTES = 8e6;

/** Whether both sides are the very same tensors. @param {Request} request */
export function comparesItself({ left, right, mapping }) {
  if (!left || !right || left.dump !== right.dump || Object.keys(mapping ?? {}).length) return false;
  const differ = (/** @type {"rank" | "iteration"} */ part) =>
    (left[part] ?? right[part]) !== (right[part] ?? left[part]);
  const againstOneRank = left.rank == null && right.rank != null;
  return !(differ("rank") || differ("iteration") || againstOneRank);
}

/** The reference's choices. A run of the same model is the likeliest, so those come first. @param {number} dump @param {Api.Dump[]} dumps @returns {[number, string][]} */
export function referencesAmong(dump, dumps) {
  const nodes = dumps.find(({ id }) => id === dump)?.counts.nodes;
  const others = dumps
    .filter(({ id }) => id !== dump)
    .toSorted((a, b) => Number(b.counts.nodes === nodes) - Number(a.counts.nodes === nodes));
  return [...others, { id: dump, name: "this dump, at another rank or iteration" }].map(({ id, name }) => [id, name]);
}

/** Returns the form, and what gives it a new list of references. @param {number} dump @param {[number, string][]} references @param {Request} last */
export function comparisonForm(dump, references, last) {
  const reference = select("reference", references, String(last.right?.dump));
  const file = input("mapping", { type: "file", accept: ".csv,.tsv,.txt,.json,.toml" });
  const kept = Object.keys(last.mapping ?? {}).length;
  /** @param {"Left" | "Right"} side @param {Api.Side} [given] */
  const narrowing = (side, given) =>
    /** @type {const} */ (["rank", "iteration"]).map((part) =>
      field(`${side} ${part}`, input(`${side} ${part}`, { value: given?.[part], placeholder: "each", class: "short" })),
    );
  /** @param {"Left" | "Right"} side @param {Api.Side} [given] */
  const slicing = (side, given) =>
    field(`${side} slice`, input(`${side} slice`, { value: given?.slice, placeholder: "such as :, :11", size: 12 }));
  const element = form(
    "inline toolbar",
    async (values) => {
      const tolerance = numberIn(values, "tolerance");
      if (tolerance !== null && !(tolerance >= 0 && tolerance < Infinity))
        throw new FieldError("tolerance", "Write a relative error of 0 or more, such as 1e-3.");
      const roles = ROLES.flatMap(([role]) => (values[`role:${role}`] ? [role] : []));
      const body = {
        ...{ left: sideOf(values, "Left", dump), right: sideOf(values, "Right", Number(values.reference)), tolerance },
        roles: roles.length ? roles : null,
        ignore: values.ignore.split(",").flatMap((each) => each.trim() || []),
        mapping: file.files?.length ? await mappingOf(file.files[0]) : values.keep ? last.mapping : {},
      };
      if (comparesItself(body))
        throw new FieldError(
          "reference",
          "That compares the dump with itself. Give the sides different ranks or iterations.",
        );
      /** @type {Api.Job} */
      const job = await send("POST", "comparisons", body);
      location.assign(toDump(dump, "compare", { job: job.id }));
    },
    narrowing("Left", last.left),
    field("Right: the reference", reference),
    narrowing("Right", last.right),
    field("Tolerance", input("tolerance", { value: last.tolerance, placeholder: "by dtype", class: "short" })),
    slicing("Left", last.left),
    slicing("Right", last.right),
    field("Ignore", input("ignore", { value: last.ignore?.join(", "), placeholder: "names or patterns", size: 16 })),
    field("Mapping file", file),
    kept > 0 && checkbox(`Keep the mapping of ${format.counted(kept, "name")}`, "keep", true),
    h(
      "fieldset",
      "row",
      h("legend", "", "Only these roles"),
      ROLES.slice(1).map(([role, title]) => checkbox(title, `role:${role}`, last.roles?.includes(role))),
    ),
    submitButton("Compare"),
  );
  /** @param {[number, string][]} now */
  const offer = (now) => {
    const chosen = now.findIndex(([id]) => String(id) === reference.value);
    fill(reference, [...select("", now).options]);
    reference.selectedIndex = Math.max(chosen, 0);
  };
  return { element, offer };
}

/** @param {Values} values @param {string} side @param {number} dump @returns {Api.Side} */
function sideOf(values, side, dump) {
  const [rank, iteration] = ["rank", "iteration"].map((part) => {
    const text = values[`${side} ${part}`].replace("init", "-1");
    if (!(part === "rank" ? /^\d{0,15}$/ : /^(-1|\d{0,15})$/).test(text))
      throw new FieldError(`${side} ${part}`, `Write one ${part}, counted from 0, or leave it empty.`);
    return text ? Number(text) : null;
  });
  const slice = values[`${side} slice`];
  if (!/^([\d\s:,+\-[\]…]|\.\.\.|None)*$/.test(slice))
    throw new FieldError(`${side} slice`, "Write a slice as in NumPy, such as :, :11, or leave it empty.");
  return { dump, rank, iteration, slice: slice || null };
}

/** The server reads it as `dumpscope compare --mapping` does. @param {File} file @returns {Promise<Record<string, string>>} */
async function mappingOf(file) {
  if (file.size > LARGEST_MAPPING_BYTES) throw new FieldError("mapping", "This is too large to be a table of names.");
  const bytes = await file.arrayBuffer().catch(() => {
    throw new FieldError("mapping", "The file has changed since it was chosen. Choose it again.");
  });
  let text;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new FieldError("mapping", `${file.name} is not UTF-8 text. Save it as CSV UTF-8.`);
  }
  /** @type {{mapping: Record<string, string>}} */
  const { mapping } = await send("POST", "comparisons/mapping", { name: file.name, text }).catch(refusedAt("mapping"));
  return mapping;
}
