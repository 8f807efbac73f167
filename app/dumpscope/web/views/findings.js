// A diagnosis's findings and remarks: the faults that make no NaN.

import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { badge, card, facts, muted } from "../parts/layout.js";
import { breakable, sourceCode } from "../parts/names.js";
import { plotRow } from "./trends.js";

const MOST_SUBJECTS = 12;

/** @param {string} name Such as `not_in_optimizer`. */
export const inWords = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

/** @param {Api.Finding} finding @param {import("../parts/layout.js").Tone} tone @param {Api.Plot[]} plots */
export function findingOf(
  { kind, subjects, iterations, ranks, source, evidence, explanation, advice },
  tone,
  plots = [],
) {
  const [first, last] = iterations;
  const when = first === last ? `iteration ${first}` : `iterations ${first}–${last}`;
  const more = subjects.length - MOST_SUBJECTS;
  return h(
    "article",
    "stack",
    h(
      "div",
      "row",
      badge(tone, kind),
      h("span", "chip", when),
      h("span", "chip", `rank${ranks.length > 1 ? "s" : ""} ${format.spans(ranks)}`),
    ),
    source && sourceCode(source),
    h("p", "prose", explanation),
    plotRow(plots, { x: first, text: first === last ? "here" : "from here" }, `, for ${kind}`),
    facts([
      ["What to change", advice],
      [
        "Concerns",
        subjects.length > 0 &&
          h(
            "span",
            "chips",
            subjects.slice(0, MOST_SUBJECTS).map((each) => h("code", "", breakable(each))),
            more > 0 && muted(`and ${format.count(more)} more`),
          ),
      ],
      [
        "Evidence",
        Object.entries(evidence)
          .map(([name, value]) => `${inWords(name)} ${typeof value === "number" ? format.number(value) : value}`)
          .join(" · "),
      ],
    ]),
  );
}

/** Without an origin, the headline shows the first finding. @param {Api.Diagnosis} result @param {Api.Plot[][]} plots */
export function findingsCards({ origin, findings = [], remarks = [], not_applied = [] }, plots) {
  const all = [...findings, ...remarks];
  const rest = findings.slice(origin ? 0 : 1);
  /** @param {Api.Finding[]} some @param {import("../parts/layout.js").Tone} tone */
  const listed = (some, tone) =>
    some.map((each) => h("div", "padded listed", findingOf(each, tone, plots[all.indexOf(each)])));
  return [
    rest.length > 0 && card(origin ? "Findings" : "More findings", muted("Faults with no NaN."), listed(rest, "bad")),
    remarks.length > 0 && card("Remarks", muted("Unusual, and perhaps meant."), listed(remarks, "warn")),
    not_applied.length > 0 &&
      card(
        "Not looked for",
        muted("This dump lacks their evidence."),
        not_applied.map(({ kinds, advice }) =>
          h(
            "details",
            "padded",
            h("summary", "", `${format.counted(kinds.length, "kind")}. ${advice}`),
            kinds.join(", "),
          ),
        ),
      ),
  ];
}
