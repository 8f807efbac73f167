// One view while it is shown: the parameters in its address, and the regions that keep themselves up to date.

import { queryString } from "./api.js";
import { fill, h, typedIn } from "./dom.js";

/** @import { Query } from "./api.js" */
/** @import { Child } from "./dom.js" */

/**
 * @template Data
 * @typedef {object} Region
 * @property {(signal: AbortSignal) => Promise<Data>} load
 * @property {(data: Data) => Child} draw
 * @property {string[]} [parameters] Those of the address that it depends on.
 * @property {(event: Api.Event) => boolean} [events] Those that outdate it.
 */

const SHORTEST_REST_MS = 250;

export class Page {
  /** @type {{element: HTMLElement, parameters: string[], events?: Region<unknown>["events"], outdate: () => void, reload: () => void}[]} */
  #regions = [];
  #closing = new AbortController();
  /** How often events may have been missed. What was cached under another count is void. */
  gaps = 0;

  /** @param {string} path @param {URLSearchParams} query @param {boolean} writable Whether the token may change things. */
  constructor(path, query, writable) {
    this.path = path;
    this.query = query;
    this.writable = writable;
  }

  /** @param {string} name */
  parameter(name) {
    return this.query.get(name) ?? "";
  }

  /** A parameter that must be an id. @param {string} name */
  id(name) {
    if (!/^\d{1,15}$/.test(this.parameter(name)))
      throw new Error(`The address has no usable "${name}". Check the link.`);
    return Number(this.parameter(name));
  }

  /** A parameter if it is among the options, and else the first of them. @param {string} name @param {[string, string][]} options */
  oneOf(name, options) {
    return (options.find(([value]) => value === this.parameter(name)) ?? options[0])[0];
  }

  /** This address with some parameters changed. @param {Query} changes */
  link(changes) {
    return `#${this.path}${queryString({ ...Object.fromEntries(this.query), ...changes })}`;
  }

  /** @param {Query} changes @param {"assign" | "replace"} how `replace` adds no step for the back button. */
  go(changes, how = "assign") {
    location[how](this.link(changes));
  }

  /** An element that loads, shows its own waiting and errors, and loads again when outdated. @template Data @param {Region<Data>} region */
  region({ load, draw, parameters = [], events }) {
    const element = h("div", "region", h("p", "waiting", "Loading…"));
    let loading = new AbortController();
    let [busy, outdated, shown, shownFor] = [false, false, "", ""];

    const run = async () => {
      const mine = loading;
      const started = performance.now();
      [busy, outdated] = [true, false];
      const signal = AbortSignal.any([mine.signal, this.#closing.signal]);
      try {
        const data = await load(signal);
        if (signal.aborted) return;
        const address = JSON.stringify(parameters.map((name) => this.parameter(name)));
        const text = JSON.stringify([data, address]);
        if (text !== shown) {
          const retype = address === shownFor ? typedIn(element) : null;
          fill(element, draw(data));
          retype?.();
        }
        [shown, shownFor] = [text, address];
      } catch (error) {
        if (signal.aborted) return;
        shown = "";
        const box = failure(error, reload);
        const given = parameters.filter((name) => this.parameter(name));
        const reset = this.changing(Object.fromEntries(given.map((name) => [name, ""])));
        if (given.length) box.append(h("a", { ...reset, class: "button" }, "Reset"));
        fill(element, box);
      }
      element.ariaBusy = null;
      // Resting for longer than the load took keeps a slow list from crowding out the job that feeds it.
      await new Promise((resolve) =>
        setTimeout(resolve, Math.max(SHORTEST_REST_MS, 2 * (performance.now() - started))),
      );
      if (signal.aborted) return;
      busy = false;
      if (outdated) run();
    };
    const reload = () => {
      loading.abort();
      loading = new AbortController();
      element.ariaBusy = "true";
      run();
    };
    const outdate = () => {
      if (!events && shown) return;
      if (busy) outdated = true;
      else run();
    };
    this.#regions.push({ element, parameters, events, outdate, reload });
    run();
    return element;
  }

  #shown() {
    this.#regions = this.#regions.filter((region) => region.element.isConnected);
    return this.#regions;
  }

  /** @param {Api.Event} [event] Without one, anything may have changed. */
  notice(event) {
    if (!event) this.gaps++;
    for (const region of this.#shown()) if (!event || region.events?.(event)) region.outdate();
  }

  /** @param {URLSearchParams} query */
  moveTo(query) {
    const before = this.query;
    this.query = query;
    for (const region of this.#shown()) {
      if (region.parameters.some((name) => before.get(name) !== query.get(name))) region.reload();
    }
    // A region that was not drawn again would still link to the old parameters.
    for (const link of document.querySelectorAll("a[data-changes]")) {
      link.setAttribute("href", this.link(JSON.parse(link.getAttribute("data-changes") ?? "")));
    }
  }

  /** The attributes of a link that changes some parameters and keeps the rest. @param {Query} changes */
  changing(changes) {
    return { href: this.link(changes), "data-changes": JSON.stringify(changes) };
  }

  close() {
    this.#closing.abort();
  }
}

/** An error's message, less any sentence that sends a programmer to a route. @param {unknown} error */
export const inOwnWords = (error) =>
  (error instanceof Error ? error.message : String(error)).replace(/ (GET|POST) \/api\/v1\/\S+ [^.]*\./g, "");

/** @param {unknown} error @param {() => void} [retry] */
export function failure(error, retry) {
  const button = retry && h("button", { type: "button", onclick: retry }, "Try again");
  return h("div", { class: "notice bad", role: "alert" }, h("span", "grow", inOwnWords(error)), button);
}
