// A dump's watchpoints, the check that runs them, and their hits.

import { getAll, latestJobs, send, unfinished } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import * as format from "../core/format.js";
import { action, form, selectionFields, selectionOf, submitButton } from "../parts/controls.js";
import { caveats, coverage, eventsOf, jobState } from "../parts/jobs.js";
import { badge, card, empty, muted } from "../parts/layout.js";
import { hitsRegion } from "./hits.js";
import { watchpointForm } from "./watchpoint-form.js";

/** @import { Page } from "../core/page.js" */
/** @typedef {Api.Job<Api.CheckResult>} CheckJob */

/** @param {Page} page @param {number} dump */
export function watchpointsView(page, dump) {
  const editor = h("div");
  /** @param {Api.Watchpoint} [watchpoint] */
  const edit = async (watchpoint) => {
    fill(
      editor,
      watchpointForm(dump, await getAll("conditions"), watchpoint, () => fill(editor)),
    );
    editor.querySelector("select")?.focus();
  };
  const list = page.region({
    events: (event) => event.dump === dump && (event.type === "watchpoint" || eventsOf(dump, "check")(event)),
    load: async () => {
      /** @type {[Api.Watchpoint[], CheckJob[]]} */
      const [watchpoints, [check]] = await Promise.all([
        getAll(`dumps/${dump}/watchpoints`),
        latestJobs(dump, "check"),
      ]);
      return { watchpoints, result: check?.result };
    },
    draw: ({ watchpoints, result }) =>
      watchpoints.length
        ? h(
            "ul",
            "watchpoints",
            watchpoints.map((each) => entry(page, each, result, edit)),
          )
        : empty(
            "No watchpoints",
            page.writable && "The recommended set looks for NaN, jumping weights, vanishing gradients and dead units.",
          ),
  });
  const recommend = async () => {
    await send("POST", `dumps/${dump}/watchpoints/recommended`);
    await send("POST", `dumps/${dump}/checks`);
  };
  const tools = page.writable && [h("span", "grow"), action("Run the recommended set", recommend), action("New", edit)];
  return h(
    "div",
    "columns narrow-left",
    h("div", "", editor, card("Watchpoints", tools, list)),
    h("div", "", card("Latest check", null, checkRegion(page, dump)), card("Hits", null, hitsRegion(page, dump))),
  );
}

/** @param {Page} page @param {Api.Watchpoint} watchpoint @param {Api.CheckResult | null | undefined} result Of the latest check. @param {(watchpoint: Api.Watchpoint) => Promise<void>} edit */
function entry(page, watchpoint, result, edit) {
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
      result?.unmatched.includes(watchpoint.id) && badge(watchpoint.optional ? "unknown" : "warn", "matches no node"),
      result?.inert.includes(watchpoint.id) && badge("warn", "has no threshold, so it cannot hit"),
    ),
    h("small", "mono", [watchpoint.condition, ...parameters].join(" · ")),
    h("small", "", "on ", targetsInWords(watchpoint.targets)),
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
        action("Delete", () => send("DELETE", path), "plain"),
      ),
  );
}

/** @param {Api.Target[] | null} targets */
function targetsInWords(targets) {
  if (!targets) return "everything but operations' inputs";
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
    (values) => send("POST", `dumps/${dump}/checks`, { select: selectionOf(values) }),
    selectionFields(),
    submitButton("Run check"),
  );
  const state = page.region({
    events: eventsOf(dump, "check"),
    /** @returns {Promise<CheckJob[]>} */
    load: () => latestJobs(dump, "check"),
    draw: ([job]) => [
      job && [jobState(job, page.writable), caveats(job)],
      h("footer", "", job ? outcome(job) : muted("No check has run.")),
    ],
  });
  return [page.writable && run, state];
}

/** @param {CheckJob} job */
function outcome(job) {
  const setAside = Object.entries(job.result?.set_aside ?? {}).map(([reason, many]) =>
    muted(`${format.count(many)} set aside (${reason.replace("_", " ")})`),
  );
  return [
    job.result && !unfinished(job) && h("strong", "", format.counted(job.result.hits, "hit")),
    job.result?.repeated_hits ? muted(`and ${format.count(job.result.repeated_hits)} more that say the same`) : null,
    coverage(job),
    setAside,
  ];
}
