// The API reference, drawn from the server's own OpenAPI document.

import { request } from "./core/api.js";
import { fill, h } from "./core/dom.js";
import { failure } from "./core/page.js";
import { ROOT } from "./core/token.js";
import { topBar, whenSignedIn } from "./parts/shell.js";
import { reference } from "./views/reference.js";

const main = h("main", "", h("p", "waiting", "Loading…"));

/** Opens the route or schema that the address names. */
function reveal() {
  const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  target?.setAttribute("open", "");
  target?.scrollIntoView();
}

async function show() {
  try {
    fill(main, reference(await (await request(new URL("openapi.json", ROOT))).json()));
    reveal();
  } catch (error) {
    fill(main, failure(error, show));
  }
}

whenSignedIn(() => {
  const navigation = [
    h("a", { href: "./#/" }, "Dumps"),
    h("a", { href: "docs", "aria-current": "page" }, "API reference"),
  ];
  fill(document.body, topBar(navigation, null), main);
  addEventListener("hashchange", reveal);
  show();
});
