// Finding a node, by search or in the tree of scopes.

import { apiUrl, request } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import * as format from "../core/format.js";
import { failure } from "../core/page.js";
import { action } from "../parts/controls.js";
import { input } from "../parts/forms.js";
import { empty, muted } from "../parts/layout.js";
import { nodeRegion } from "./node.js";

/** @import { Page } from "../core/page.js" */

const LEVEL_LIMIT = 200;
const TYPING_PAUSE_MS = 200;

/** @param {Page} page @param {number} dump */
export function nodesView(page, dump) {
  const search = input("search", {
    type: "search",
    value: page.parameter("search"),
    placeholder: "Search by name, or train.py:25",
    "aria-label": "Search nodes",
    "aria-keyshortcuts": "/",
    autocomplete: "off",
  });
  let typing = 0;
  search.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(
      () => search.isConnected && page.go({ search: search.value.trim() }, "replace"),
      TYPING_PAUSE_MS,
    );
  };
  const tree = new Tree(page, dump);
  const list = page.region({
    parameters: ["search"],
    events: (event) => event.type === "dump" && event.dump === dump,
    load: async () => {
      if (document.activeElement !== search) search.value = page.parameter("search");
      const { items, next } = await tree.load(searchQuery(page.parameter("search")));
      return { items, next };
    },
    draw: (found) => {
      if (!found.items.length) return empty("No nodes", page.parameter("search") && "Try a shorter part of the name.");
      return tree.level(searchQuery(page.parameter("search")), found);
    },
  });
  const finder = h(
    "section",
    { class: "card finder", "aria-label": "Nodes" },
    h("header", "", search),
    h("div", "tree", list),
  );
  return h(
    "div",
    "columns narrow-left",
    finder,
    nodeRegion(page, dump, (node) => tree.reveal(node)),
  );
}

/** `train.py:25` asks for a source line, anything else for a part of a name. @param {string} text @returns {Record<string, string>} */
function searchQuery(text) {
  const [, file, line] = /^(.+\.py)(?::(\d*))?$/.exec(text) ?? [];
  return !text ? { scope: "" } : file ? { file, ...(line && { line }) } : { search: text };
}

/** @typedef {{items: Api.NodeEntry[], next: string | null}} Level */

/** Each scope loads when it is first opened. */
class Tree {
  /** @type {Api.Node | null} */
  #chosen = null;

  /** @param {Page} page @param {number} dump */
  constructor(page, dump) {
    this.page = page;
    this.dump = dump;
  }

  /** @param {Record<string, string>} query @returns {Promise<Level>} */
  async load(query) {
    // The top scope is the empty string, which `get` would leave out.
    const url = apiUrl(`dumps/${this.dump}/nodes`, { ...query, limit: LEVEL_LIMIT });
    if (query.scope === "") url.searchParams.set("scope", "");
    return (await request(url)).json();
  }

  /** @param {Record<string, string>} query @param {Level} level @returns {HTMLElement} */
  level(query, { items, next }) {
    const list = h(
      "ul",
      "",
      items.map((entry) =>
        h("li", "", entry.scope ? this.#scope(entry, entry.scope, items.length === 1) : this.#leaf(entry)),
      ),
    );
    if (next) {
      /** @type {HTMLElement} */
      const more = h(
        "li",
        "",
        action(
          "Show more",
          async () => more.replaceWith(...this.level(query, await this.load({ ...query, cursor: next })).children),
          "plain",
        ),
      );
      list.append(more);
    }
    return list;
  }

  /** @param {Api.NodeEntry} entry */
  #leaf(entry) {
    const [scope, last] = format.splitName(entry.label);
    const attributes = {
      ...this.page.changing({ node: entry.id, rank: "", graph: "", iteration: "", slot: "", cursor: "" }),
      title: entry.name,
      "data-node": entry.id,
    };
    return h(
      "a",
      { ...attributes, "aria-current": entry.id === this.#chosen?.id && "true" },
      h("span", "last", last),
      entry.source && muted(format.place(entry.source)),
      scope && h("span", "scope", h("bdi", "", scope)),
    );
  }

  /** @param {Api.NodeEntry} entry @param {string} scope @param {boolean} alone */
  #scope(entry, scope, alone) {
    const children = h("div", "", h("p", "waiting", "Loading…"));
    const summary = h(
      "summary",
      { title: scope },
      h("span", "last", entry.label),
      muted(format.count(entry.descendants)),
    );
    const details = h(
      "details",
      { "data-scope": scope, open: alone || this.#chosen?.name.startsWith(scope) },
      summary,
      children,
    );
    const open = async () => {
      try {
        const itself = entry.id !== null && h("ul", "", h("li", "", this.#leaf(entry)));
        fill(children, itself, this.level({ scope }, await this.load({ scope })));
      } catch (error) {
        fill(children, failure(error, open));
      }
    };
    details.addEventListener("toggle", open, { once: true });
    return details;
  }

  /** Opens the scopes down to a node, and marks it. @param {Api.Node} node */
  reveal(node) {
    this.#chosen = node;
    for (const link of document.querySelectorAll(".tree a"))
      link.ariaCurrent = link.getAttribute("data-node") === String(node.id) ? "true" : null;
    for (const details of document.querySelectorAll(".tree details")) {
      if (node.name.startsWith(details.getAttribute("data-scope") ?? "")) details.setAttribute("open", "");
    }
  }
}
