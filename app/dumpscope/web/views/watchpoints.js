// A dump's watchpoints, the check that runs them, and their hits.

import { getAll, send, unfinished } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import * as format from "../core/format.js";
import { action, confirmedAction } from "../parts/controls.js";
import { form, otherButton, selectionFields, selectionOf, submitButton } from "../parts/forms.js";
import { caveats, coverage, jobState } from "../parts/jobs.js";
import { badge, card, empty, muted, notice } from "../parts/layout.js";
import { checkEvents, latestCheck } from "./checks.js";
import { hitsRegion } from "./hits.js";
import { watchpointForm } from "./watchpoint-form.js";

/** @import { Page } from "../core/page.js" */
/** @import { CheckJob } from "./checks.js" */

/** @param {Page} page @param {number} dump */
export function watchpointsView(page, dump) {
  const editor = h("div");
  /** @type {Api.ConditionInfo[] | undefined} */
  let cached;
  const conditions = async () => {
    cached ??= await getAll("conditions");
    return cached;
  };
  /** @param {Api.Watchpoint} [watchpoint] */
  const edit = async (watchpoint) => {
    fill(
      editor,
      watchpointForm(dump, await conditions(), watchpoint, () => fill(editor)),
    );
    editor.querySelector("select")?.focus();
  };
  const list = page.region({
    events: checkEvents(dump),
    load: async () => {
      /** @type {[Awaited<ReturnType<typeof latestCheck>>, Api.ConditionInfo[]]} */
      const [{ watchpoints, job, edited }, known] = await Promise.all([latestCheck(dump), conditions()]);
      const current = (/** @type {number[]} */ ids = []) => ids.filter((id) => !edited.includes(id));
      return {
        watchpoints,
        known,
        result: { unmatched: current(job?.result?.unmatched), inert: current(job?.result?.inert) },
      };
    },
    draw: ({ watchpoints, known, result }) =>
      watchpoints.length
        ? h(
            "ul",
            "watchpoints",
            watchpoints.map((each) => entry(page, each, known, result, edit)),
          )
        : empty(
            "No watchpoints",
            page.writable && "The recommended set looks for NaN, jumping weights, vanishing gradients and dead units.",
          ),
  });
  const tools = page.writable && [h("span", "grow"), action("New", edit)];
  return h(
    "div",
    "columns narrow-left",
    h("div", "", editor, card("Watchpoints", tools, list)),
    h("div", "", card("Latest check", null, checkRegion(page, dump)), card("Hits", null, hitsRegion(page, dump))),
  );
}

/** @param {Page} page @param {Api.Watchpoint} watchpoint @param {Api.ConditionInfo[]} conditions @param {Pick<Api.CheckResult, "unmatched" | "inert">} result Of the latest check. @param {(watchpoint: Api.Watchpoint) => Promise<void>} edit */
function entry(page, watchpoint, conditions, result, edit) {
  const path = `watchpoints/${watchpoint.id}`;
  const parameters = Object.entries(watchpoint.parameters).map(([name, value]) => `${name} ${value}`);
  return h(
    "li",
    watchpoint.enabled ? "" : "disabled",
    h(
      "div",
      "row",
      h("strong", "", watchpoint.name),
      !watchpoint.enabled && h("span", "chip", "disabled"),
      watchpoint.optional && h("span", "chip", "optional"),
      result.unmatched.includes(watchpoint.id) && badge(watchpoint.optional ? "unknown" : "warn", "matches no node"),
      result.inert.includes(watchpoint.id) && badge("warn", "has no threshold that a tensor can pass"),
    ),
    h("small", "mono", [watchpoint.condition, ...parameters].join(" · ")),
    h(
      "small",
      "",
      "on ",
      targetsInWords(
        watchpoint.targets,
        conditions.find(({ name }) => name === watchpoint.condition),
      ),
    ),
    page.writable &&
      h(
        "div",
        "actions",
        action("Edit", () => edit(watchpoint), "plain"),
        action(
          watchpoint.enabled ? "Disable" : "Enable",
          () => send("PATCH", path, { enabled: !watchpoint.enabled }),
          "plain",
        ),
        confirmedAction("Delete", `Delete the watchpoint "${watchpoint.name}"? Its hits stay.`, () =>
          send("DELETE", path),
        ),
      ),
  );
}

/** @param {Api.Target[] | null} targets @param {Api.ConditionInfo} [condition] */
function targetsInWords(targets, condition) {
  if (!targets)
    return condition?.default_role ? `every ${condition.default_role}` : "everything but operations' inputs";
  const described = targets.slice(0, 3).map((target) => {
    const given = Object.entries(target).filter(([, value]) => value !== null && value !== "all" && value !== 0);
    return (
      given
        .map(
          ([name, value]) =>
            `${name.replace("_", " ")} ${[value].flat().slice(0, 3).join(", ")}${[value].flat().length > 3 ? "…" : ""}`,
        )
        .join("; ") || "everything but operations' inputs"
    );
  });
  return `${described.join(" or ") || "nothing"}${targets.length > 3 ? ` or ${targets.length - 3} more` : ""}`;
}

/** @param {Page} page @param {number} dump */
function checkRegion(page, dump) {
  const run = form(
    "inline padded",
    async (values, button) => {
      const select = selectionOf(values);
      if (button === "recommended") await send("POST", `dumps/${dump}/watchpoints/recommended`);
      await send("POST", `dumps/${dump}/checks`, { select });
    },
    selectionFields(),
    submitButton("Run check"),
    otherButton("Run the recommended set", "recommended"),
  );
  const state = page.region({
    events: checkEvents(dump),
    load: () => latestCheck(dump),
    draw: ({ job, edited, watchpoints }) => {
      const disabled = watchpoints.filter(({ enabled }) => !enabled);
      const instead = watchpoints.some(({ enabled }) => enabled)
        ? ""
        : " With none enabled, it applies the default recommended set.";
      return [
        job && [jobState(job, page.writable), caveats({ ...job, stale: job.stale && !job.following })],
        edited.length > 0 &&
          notice("warn", "The watchpoints have changed since this check. Run it again to apply them."),
        disabled.length > 0 &&
          notice(
            "unknown",
            `A check leaves out what is disabled: ${disabled.map(({ name }) => name).join(", ")}.${instead}`,
          ),
        h("footer", "", job ? outcome(job) : muted("No check has run.")),
      ];
    },
  });
  return [page.writable && run, state];
}

/** @param {CheckJob} job */
function outcome(job) {
  const setAside = Object.entries(job.result?.set_aside ?? {}).map(([reason, many]) =>
    muted(`${format.count(many)} set aside (${reason.replace("_", " ")})`),
  );
  return [
    job.result &&
      !unfinished(job) &&
      h("strong", "", format.counted(job.result.hits, job.following ? "new hit" : "hit")),
    job.result?.repeated_hits ? muted(`and ${format.count(job.result.repeated_hits)} more that say the same`) : null,
    coverage(job),
    setAside,
  ];
}
