// The form for a watchpoint. Its conditions and their parameters come from `/conditions`.

import { send } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { checkbox, field, form, input, select, submitButton } from "../parts/controls.js";
import { card, notice, prose } from "../parts/layout.js";
import { ROLES } from "./tensors.js";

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

  /** @param {Record<string, string>} values */
  const save = async (values) => {
    const given = Object.entries(values).filter(([name, value]) => name.startsWith(PARAMETER) && value);
    const narrowed = TARGET_FIELDS.filter((name) => values[name]).map((name) => [name, values[name]]);
    const body = {
      name: values.name || null,
      condition: values.condition,
      parameters: Object.fromEntries(
        given.map(([name, value]) => [name.slice(PARAMETER.length), asNumber(name, value)]),
      ),
      excuse_expected: Boolean(values.excuse_expected),
      ...(target && { targets: narrowed.length ? [Object.fromEntries(narrowed)] : null }),
    };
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
    field("Name", input("name", { value: existing?.name, placeholder: "the condition's" })),
    checkbox("Leave out expected NaN and Inf, such as masks", "excuse_expected", existing?.excuse_expected),
    h("div", "row", submitButton("Save"), h("button", { type: "button", onclick: close }, "Close")),
  );
  return card(existing ? "Edit watchpoint" : "New watchpoint", null, fields);
}

/** @param {string} name @param {string} text */
function asNumber(name, text) {
  const value = Number(text.replace(/^([+-]?)inf(inity)?$/i, "$1Infinity"));
  if (Number.isNaN(value))
    throw new Error(`${name.slice(PARAMETER.length)} is "${text}". Write a number such as 0.5 or 1e4.`);
  return Number.isFinite(value) ? value : String(value);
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
