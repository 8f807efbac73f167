// The form for a watchpoint. Its conditions and their parameters come from `/conditions`.

import { getDump, send } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import * as format from "../core/format.js";
import {
  checkbox,
  FieldError,
  field,
  form,
  input,
  numberIn,
  rangesIn,
  select,
  submitButton,
  valuesOf,
} from "../parts/forms.js";
import { card, notice, prose } from "../parts/layout.js";
import { ROLES } from "./tensors.js";

/** @import { Values } from "../parts/forms.js" */

const TYPING_PAUSE_MS = 250;
const PARAMETER = "parameter:";
const TARGET_FIELDS = ["node", "role", "io", "ranks"];

/** @param {number} dump @param {Api.ConditionInfo[]} conditions @param {Api.Watchpoint | undefined} existing @param {() => void} close */
export function watchpointForm(dump, conditions, existing, close) {
  const parameters = h("div", "stack");
  /** @param {string} name */
  const show = (name) =>
    fill(
      parameters,
      conditions.filter((each) => each.name === name).map((each) => parameterFields(each, existing)),
    );
  const first = existing?.condition ?? conditions[0].name;
  show(first);
  const target = simpleTarget(existing?.targets ?? null);

  /** @param {Values} values */
  const targetsOf = (values) => {
    if (!target) return existing?.targets;
    const given = { ...values, ranks: rangesIn(values, "ranks", "rank") };
    const narrowed = Object.entries(given).filter(([name, value]) => TARGET_FIELDS.includes(name) && value);
    // Naming nodes or ranks narrows what the condition watches by itself, and does not widen it.
    const role = conditions.find(({ name }) => name === values.condition)?.default_role;
    return narrowed.length ? [{ ...(role && !values.node && { role }), ...Object.fromEntries(narrowed) }] : null;
  };
  /** @param {object} body @returns {Promise<Api.WatchpointPreview>} */
  const preview = (body) => send("POST", `dumps/${dump}/watchpoints/preview`, body);

  const matching = h("p", { role: "status", class: "muted" });
  let typing = 0;
  const count = () => {
    clearTimeout(typing);
    const mine = setTimeout(async () => {
      const values = valuesOf(fields);
      const asking = async () => preview({ condition: values.condition, targets: targetsOf(values) });
      const found = fields.isConnected && (await asking().catch(() => null)); // saving says what is wrong
      if (typing === mine) fill(matching, found && matchesInWords(found));
    }, TYPING_PAUSE_MS);
    typing = mine;
  };

  /** @param {Values} values */
  const save = async (values) => {
    const condition = conditions.find(({ name }) => name === values.condition) ?? conditions[0];
    const body = {
      ...{ name: values.name || null, condition: condition.name, parameters: parametersOf(values) },
      ...{
        targets: targetsOf(values),
        excuse_expected: Boolean(values.excuse_expected),
        optional: Boolean(values.optional),
      },
    };
    // One that still has its condition's name takes the new condition's.
    if (existing && values.name === existing.condition) body.name = null;
    const found = await preview(body).catch((error) => {
      const [, name, advice] = /^The parameter (\w+) is \S+ (.+)/.exec(error.message) ?? [];
      throw name ? new FieldError(PARAMETER + name, advice) : error;
    });
    if (found.inert) throw whyInert(condition, body.parameters);
    // A followed run that has written nothing yet has no names to match.
    if (!found.tensors && !body.optional && (await getDump(dump)).counts.tensors)
      throw new FieldError(
        TARGET_FIELDS.find((name) => values[name]) ?? "condition",
        `No tensor of this dump matches. ${found.hint} To save it all the same, make it optional.`,
      );
    await (existing
      ? send("PATCH", `watchpoints/${existing.id}`, body)
      : send("POST", `dumps/${dump}/watchpoints`, body));
    close();
  };
  const fields = form(
    "padded stack",
    save,
    field(
      "Condition",
      select(
        "condition",
        conditions.map(({ name }) => [name, name]),
        first,
        show,
      ),
    ),
    parameters,
    target
      ? targetFields(target)
      : notice("unknown", "Its targets are more than this form can show, and stay as they are."),
    matching,
    field("Name", input("name", { value: existing?.name, placeholder: "the condition's" })),
    checkbox("Leave out expected NaN and Inf, such as masks", "excuse_expected", existing?.excuse_expected),
    checkbox("Optional: it may match nothing", "optional", existing?.optional),
    h("div", "row", submitButton("Save"), h("button", { type: "button", onclick: close }, "Close")),
  );
  fields.addEventListener("input", count);
  count();
  return card(existing ? "Edit watchpoint" : "New watchpoint", null, fields);
}

/** @param {Api.WatchpointPreview} found */
const matchesInWords = ({ tensors, more, hint }) =>
  tensors ? `Matches ${more ? "over " : ""}${format.counted(tensors, "tensor")}.` : `Matches no tensor. ${hint}`;

/** @param {Values} values @returns {Record<string, number | string>} */
function parametersOf(values) {
  /** @type {Record<string, number>} */
  const given = {};
  for (const key of Object.keys(values).filter((each) => each.startsWith(PARAMETER))) {
    const isShare = key.includes("percentage");
    const value = numberIn(isShare ? { [key]: values[key].replace(/(?<=\d)\s*%$/, "") } : values, key);
    if (isShare && value !== null && !(value >= 0 && value <= 100))
      throw new FieldError(key, "A percentage is between 0 and 100.");
    if (value !== null) given[key.slice(PARAMETER.length)] = value;
  }
  if (given.range_start_inclusive > given.range_end_inclusive)
    throw new FieldError(`${PARAMETER}range_end_inclusive`, "The range ends before it starts. Swap the two.");
  // JSON has no infinity.
  return Object.fromEntries(
    Object.entries(given).map(([name, value]) => [name, Number.isFinite(value) ? value : String(value)]),
  );
}

/** @param {Api.ConditionInfo} condition @param {Record<string, unknown>} given */
function whyInert({ parameters }, given) {
  const thresholds = parameters.filter(({ kind }) => kind === "threshold").map(({ name }) => name);
  const filled = thresholds.find((name) => name in given);
  if (!filled) return new FieldError(PARAMETER + thresholds[0], "Give a threshold. Without one, nothing can hit.");
  if (filled.startsWith("range_") && !("range_start_inclusive" in given || "range_end_inclusive" in given))
    return new FieldError(`${PARAMETER}range_start_inclusive`, "Give the range a start or an end.");
  return new FieldError(PARAMETER + filled, "No tensor can pass this threshold. Change it.");
}

/** @param {Api.ConditionInfo} condition @param {Api.Watchpoint | undefined} existing */
function parameterFields(condition, existing) {
  const saved = existing?.condition === condition.name ? existing.parameters : null;
  // Any statistic is valid on any condition, so a watchpoint can have more than its condition lists.
  const others = Object.keys(saved ?? {}).filter((name) => !condition.parameters.some((each) => each.name === name));
  const fields = condition.parameters.map(({ name, kind, default: usual, meaning }) => {
    const value = saved ? saved[name] : kind === "threshold" ? usual : null;
    return field(name, input(PARAMETER + name, { value, placeholder: kind === "threshold" ? "off" : usual }), meaning);
  });
  return [
    h("p", "muted", prose(condition.meaning)),
    fields,
    others.map((name) => field(name, input(PARAMETER + name, { value: saved?.[name] }))),
  ];
}

/** The targets as the form's fields, or null if they do not fit. @param {Api.Target[] | null} targets @returns {Record<string, string> | null} */
function simpleTarget(targets) {
  if (!targets) return {};
  const given = Object.entries(targets[0] ?? {}).filter(
    ([name, value]) =>
      value !== null && !(name === "occurrence" && value === "all") && !(name === "min_elements" && !value),
  );
  const fits =
    targets.length === 1 && given.every(([name, value]) => TARGET_FIELDS.includes(name) && !Array.isArray(value));
  return fits ? Object.fromEntries(given.map(([name, value]) => [name, String(value)])) : null;
}

/** @param {Record<string, string>} target */
function targetFields(target) {
  return [
    field(
      "Nodes",
      input("node", { value: target.node, placeholder: "all" }),
      "A name, its last part, a scope, or a pattern such as Gradients/*.",
    ),
    h(
      "div",
      "inline",
      field("Role", select("role", ROLES, target.role)),
      field(
        "Side",
        select(
          "io",
          [
            ["", "all but inputs"],
            ["output", "output"],
            ["parameter", "parameter"],
            ["input", "input"],
          ],
          target.io,
        ),
      ),
      field("Ranks", input("ranks", { value: target.ranks, placeholder: "all", size: 4 })),
    ),
  ];
}
