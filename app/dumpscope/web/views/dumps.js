// Every dump with its state and verdict, and a form to add one.

import { toDump } from "../core/addresses.js";
import { get, send, unfinished } from "../core/api.js";
import { h } from "../core/dom.js";
import * as format from "../core/format.js";
import { action, confirmedAction } from "../parts/controls.js";
import { checkbox, field, form, input, refusedAt, selectionFields, selectionOf, submitButton } from "../parts/forms.js";
import { jobState } from "../parts/jobs.js";
import { badge, card, empty, muted, pager, table } from "../parts/layout.js";
import { breakable } from "../parts/names.js";
import { isWaiting } from "./overview.js";

/** @import { Page } from "../core/page.js" */
/** @typedef {{dump: Api.Dump, index: Api.Job, judged: Api.Job | null}} Row */

/** @type {Record<Api.Verdict, [import("../parts/layout.js").Tone, string]>} */
const VERDICTS = {
  clean: ["good", "no fault found"],
  fault: ["bad", "has hits"],
  incomplete: ["warn", "incomplete"],
};

/** @param {Page} page */
export function dumpsView(page) {
  /** Only a dump that an event names is asked about again. @type {Map<number | null, Promise<Row>>} */
  const known = new Map();
  let gaps = page.gaps;
  /** @type {Set<number>} */
  const looked = new Set();
  const list = page.region({
    parameters: ["cursor"],
    events: (event) => {
      if (event.type !== "job" && event.type !== "dump") return false;
      known.delete(event.dump);
      return true;
    },
    load: async () => {
      if (gaps !== page.gaps) known.clear();
      gaps = page.gaps;
      /** @type {Api.Page<Api.Dump>} */
      const { items, next } = await get("dumps", { limit: 50, cursor: page.parameter("cursor") });
      lookAtDisk(items.filter(({ id }) => !looked.has(id) && looked.add(id)));
      for (const dump of items) if (!known.has(dump.id)) known.set(dump.id, describe(dump));
      const rows = await Promise.all(
        items.map(async (dump) => ({ ...(await (known.get(dump.id) ?? describe(dump))), dump })),
      ).catch((error) => {
        known.clear();
        throw error;
      });
      /** @type {{settings: {roots: string[], follow: boolean}} | null} */
      const config = rows.length ? null : await get("config");
      return { rows, next, config };
    },
    draw: ({ rows, next, config }) => [
      config ? nothingYet(page, config.settings) : dumpTable(page, rows),
      pager(page, "cursor", next),
    ],
  });
  return [
    card("Dumps", muted("Open one to find where its run went wrong."), list),
    page.writable && card("Add a dump", null, addForm()),
  ];
}

/** The list is as of each dump's last look. This has the server look again, and an event tells of any change. @param {Api.Dump[]} dumps */
async function lookAtDisk(dumps) {
  for (const { id, health, follow } of dumps)
    if (health.job && !health.stale && !follow) await get(`dumps/${id}`).catch(() => null);
}

/** @param {Api.Dump} dump @returns {Promise<Row>} */
async function describe(dump) {
  const { job } = dump.health;
  const [index, judged] = await Promise.all([get(`jobs/${dump.job}`), job === null ? null : get(`jobs/${job}`)]);
  return { dump, index, judged };
}

/** @param {Page} page @param {{roots: string[], follow: boolean}} settings */
function nothingYet(page, { roots, follow }) {
  const folder = `${roots[0] ?? "ROOT"}/first-run`;
  const quoted = /^[\w./-]+$/.test(folder) ? folder : `'${folder.replaceAll("'", `'\\''`)}'`;
  const then = follow
    ? "It appears here by itself."
    : page.writable
      ? "Then add that directory below."
      : "Someone with the full token can then add it.";
  return empty(
    "No dumps yet",
    "To record a PyTorch run, put this before your training command: ",
    h("code", "command", `dumpscope record -o ${quoted} -- python train.py`),
    ` ${then} Dumps of MindSpore and msprobe, and folders of checkpoints, open too.`,
  );
}

/** @param {Page} page @param {Row[]} rows */
function dumpTable(page, rows) {
  return table(rows, [
    [
      "Dump",
      ({ dump }) => [
        h("a", { class: "strong", href: toDump(dump.id) }, dump.name),
        h("small", "", breakable(dump.path)),
      ],
      "wrap",
    ],
    ["Verdict", verdictCell],
    ["Status", (row) => status(page, row), "status"],
    ["Format", ({ dump }) => dump.format ?? "–"],
    ["Iterations", ({ dump }) => format.spans(dump.iterations)],
    ["Ranks", ({ dump }) => format.spans(dump.ranks)],
    ["Tensors", ({ dump }) => format.count(dump.counts.tensors), "numeric"],
    ["Size", ({ dump }) => size(dump), "numeric"],
    ["", (row) => page.writable && actions(row), "numeric"],
  ]);
}

/** @param {Api.Dump} dump */
function size({ counts, bytes }) {
  return counts.tensors && counts.statistics_only === counts.tensors ? muted("statistics only") : format.bytes(bytes);
}

/** @param {Row} row */
function verdictCell({ dump, judged }) {
  if (isWaiting(dump)) return badge("unknown", "waiting for the run");
  if (!judged) return badge("unknown", "not diagnosed");
  const link = { href: judged.kind === "check" ? toDump(dump.id, "watchpoints") : toDump(dump.id) };
  if (dump.health.stale && !dump.follow) return h("a", link, badge("unknown", "out of date"));
  const { origin } = dump.health;
  if (origin) return [h("a", link, badge("bad", format.placeOf(origin))), h("small", "", format.step(origin))];
  const [kind, ...more] = dump.health.findings ?? [];
  if (kind)
    return [
      h("a", { href: toDump(dump.id) }, badge("bad", kind)),
      more.length > 0 && h("small", "", `and ${more.length} more`),
    ];
  const [tone, words] = VERDICTS[judged.verdict ?? "incomplete"];
  return h(
    "a",
    { ...link, title: judged.reasons.join(" ") },
    badge(tone, words, dump.growing && tone === "good" && " so far"),
  );
}

/** @param {Page} page @param {Row} row */
function status(page, { dump, index }) {
  const { problems, tensors } = dump.counts;
  const settled = tensors
    ? muted(dump.indexed ? "indexed" : "partly indexed")
    : !isWaiting(dump) && badge("warn", "no tensors");
  return h(
    "div",
    "row",
    index.following && unfinished(index) ? settled : (jobState(index, page.writable) ?? settled),
    dump.follow && h("span", "chip", "following"),
    dump.select && badge("warn", `only ${format.selection(dump.select)}`),
    problems > 0 && h("a", { href: toDump(dump.id, "problems") }, badge("warn", format.counted(problems, "problem"))),
  );
}

/** @param {Row} row */
function actions({ dump }) {
  const question = `Forget ${dump.name}, with its watchpoints and hits? No file is removed.`;
  return [
    action("Re-index", () => send("POST", `dumps/${dump.id}/index`), "plain"),
    action(
      dump.follow ? "Unfollow" : "Follow",
      () => send("PATCH", `dumps/${dump.id}`, { follow: !dump.follow }),
      "plain",
    ),
    confirmedAction("Forget", question, () => send("DELETE", `dumps/${dump.id}`)),
  ];
}

function addForm() {
  const element = form(
    "inline padded",
    async ({ path, name, follow, ...values }) => {
      const select = selectionOf(values);
      await send("POST", "dumps", { path, name: name || undefined, follow: follow ? true : undefined, select }).catch(
        refusedAt("path"),
      );
      element.reset();
    },
    h(
      "div",
      "grow",
      field(
        "Directory on the server",
        input("path", { required: true, placeholder: "absolute, or relative to a root" }),
      ),
    ),
    field("Name", input("name", { placeholder: "the directory's" })),
    selectionFields(),
    checkbox("Follow as it grows", "follow"),
    submitButton("Add"),
  );
  return element;
}
