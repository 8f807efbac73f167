// The dashboard's entry: picks the view that the address names, and feeds it events.

import { toDump } from "./core/addresses.js";
import { ApiError, get, getDump } from "./core/api.js";
import { fill, h } from "./core/dom.js";
import { follow } from "./core/events.js";
import { Page } from "./core/page.js";
import { enterHistoryEntry } from "./core/scrolling.js";
import { dismissToast } from "./parts/controls.js";
import { badge, empty } from "./parts/layout.js";
import { topBar, whenSignedIn } from "./parts/shell.js";
import { compareView } from "./views/compare.js";
import { dumpsView } from "./views/dumps.js";
import { nodesView } from "./views/nodes.js";
import { overviewView } from "./views/overview.js";
import { pairView } from "./views/pair.js";
import { problemsView } from "./views/problems.js";
import { tensorView } from "./views/tensor.js";
import { tensorsView } from "./views/tensors.js";
import { watchpointsView } from "./views/watchpoints.js";

/** @type {Record<string, [title: string, view: (page: Page, dump: number) => import("./core/dom.js").Child]>} */
const TABS = {
  "": ["Overview", overviewView],
  nodes: ["Nodes", nodesView],
  tensors: ["Tensors", tensorsView],
  watchpoints: ["Watchpoints", watchpointsView],
  compare: ["Compare", compareView],
  problems: ["Problems", problemsView],
};

const CONNECTIONS = {
  live: ["Live", ""],
  polling: [
    "Polling",
    "The WebSocket does not open, so this page asks every few seconds. A proxy must pass on upgrades and the Host header.",
  ],
  lost: ["Reconnecting", "No connection to the server. What you see may be out of date."],
};

const main = h("main", { tabindex: -1 }, h("p", "waiting", "Connecting…"));
const navigation = h("nav", { "aria-label": "Dump" });
const connection = h("span", { role: "status", id: "connection" });
const access = h("span");
const offline = h("div", { class: "offline", hidden: true });
/** @type {Page | null} */
let page = null;

/** @param {Page} shown @param {number} id @param {string} current */
function tabs(shown, id, current) {
  return shown.region({
    /** @returns {Promise<Api.Dump | null>} */
    load: () => getDump(id).catch(() => null), // the view says what is wrong
    events: (event) => event.type === "dump" && event.dump === id,
    draw: (dump) => {
      if (!dump) return null;
      document.title = `${dump.name} · ${TABS[current]?.[0] ?? ""} · Dumpscope`;
      const links = Object.entries(TABS).map(([tab, [title]], index) => {
        const key = index + 1;
        const attributes = {
          href: toDump(id, tab),
          "aria-current": tab === current && "page",
          "aria-keyshortcuts": key,
        };
        const problems = tab === "problems" && dump.counts.problems;
        return h("a", { ...attributes, title: `Key ${key}` }, title, problems ? badge("warn", problems) : null);
      });
      return [h("span", { class: "dump-name", title: dump.path }, dump.name), links];
    },
  });
}

/** A view of a dump, or one notice in its place if there is no such dump. @param {Page} shown @param {number} id @param {() => import("./core/dom.js").Child} view */
function ofDump(shown, id, view) {
  return shown.region({
    events: (event) => event.type === "dump" && event.dump === id && event.data.deleted,
    // Any other failure is the view's to show, which keeps what was typed into it.
    load: () =>
      getDump(id).then(
        () => true,
        (error) => !(error instanceof ApiError && [404, 422].includes(error.status)),
      ),
    draw: (exists) =>
      exists
        ? view()
        : empty(
            `There is no dump ${id}`,
            "It was forgotten, or the link is wrong. ",
            h("a", { href: "#/" }, "See all dumps"),
          ),
  });
}

/** @param {boolean} writable */
function route(writable) {
  if (location.hash.startsWith("#token=")) return;
  const [, path, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const stays = page?.path === (path || "/") && page.writable === writable;
  enterHistoryEntry(!stays);
  if (page && stays) return page.moveTo(new URLSearchParams(query));
  if (page) dismissToast();
  page?.close();
  const shown = new Page(path || "/", new URLSearchParams(query), writable);
  page = shown;
  const [, dump, tab = "", tensor] = /^\/dumps\/(\d+)(?:\/(tensors\/(\d+)|compare\/pair|\w+))?\/?$/.exec(path) ?? [];
  const id = Number(dump);
  document.title = "Dumpscope";
  fill(
    access,
    !writable && h("span", { class: "chip", title: "This token can look, but not change anything." }, "Read-only"),
  );
  fill(navigation, dump && tabs(page, id, tab.split("/")[0]));
  main.replaceChildren();
  if (page.path === "/") fill(main, dumpsView(page));
  else if (tensor)
    fill(
      main,
      ofDump(shown, id, () => tensorView(shown, id, Number(tensor))),
    );
  else if (tab === "compare/pair")
    fill(
      main,
      ofDump(shown, id, () => pairView(shown, id)),
    );
  else if (dump && Object.hasOwn(TABS, tab))
    fill(
      main,
      ofDump(shown, id, () => TABS[tab][1](shown, id)),
    );
  else fill(main, empty("There is no such page", h("a", { href: "#/" }, "See all dumps")));
  main.focus({ preventScroll: true });
}

/** Any element with `aria-keyshortcuts` answers to its key. @param {KeyboardEvent} event */
function shortcut(event) {
  const typing = event.target instanceof Element && event.target.matches("input, select, textarea");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const target = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (!(target instanceof HTMLElement)) return;
  event.preventDefault();
  target.focus();
  target.click();
}

whenSignedIn(() => {
  const everyDump = h("a", { href: "#/", "aria-keyshortcuts": "0", title: "Key 0" }, "Dumps");
  const bar = topBar([everyDump, navigation], [access, connection, h("a", { href: "docs" }, "API")]);
  fill(document.body, bar, offline, main);
  addEventListener("keydown", shortcut);
  addEventListener("hashchange", () => page && route(page.writable));
  follow({
    list: async () => {
      /** @type {Api.Access} */
      const { write } = await get("access");
      page?.notice();
      route(write);
    },
    event: (event) => page?.notice(event),
    connection: (state) => {
      const [word, advice] = CONNECTIONS[state];
      fill(connection, badge(advice ? "warn" : "good", word));
      fill(offline, advice);
      offline.hidden = !advice;
    },
  });
});
