// What both pages share: the bar at the top, and signing in.

import { fill, h } from "../core/dom.js";
import { themeSwitch } from "../core/theme.js";
import { onTokenChange, ROOT, restartWith, takeTokenFromAddress, token } from "../core/token.js";
import { toast } from "./controls.js";
import { FieldError, field, form, input, submitButton } from "./forms.js";
import { notice } from "./layout.js";

/** @import { Child } from "../core/dom.js" */

/** @param {Child} navigation @param {Child} tools */
export function topBar(navigation, tools) {
  const icon = h("img", { src: new URL("static/icon.svg", ROOT).href, alt: "" });
  const signOut = h("button", { class: "plain", type: "button", onclick: () => restartWith(null) }, "Sign out");
  const brand = h("a", { class: "brand", href: `${ROOT.pathname}#/` }, icon, "Dumpscope");
  return h("header", "top", brand, navigation, h("div", "tools", tools, themeSwitch(), signOut));
}

/** Runs `start` if there is a token. Asks for one otherwise, and whenever it is refused. @param {() => void} start */
export async function whenSignedIn(start) {
  const keptOwn = () => toast("The server does not take that link's token, so this browser keeps its own.");
  const first = await takeTokenFromAddress();
  addEventListener("hashchange", async () => {
    const outcome = await takeTokenFromAddress();
    if (outcome === "taken") location.reload();
    if (outcome === "refused") keptOwn();
  });
  onTokenChange(() => location.reload());
  addEventListener("token-refused", () => askForToken(true), { once: true });
  if (token()) start();
  else askForToken(false);
  if (first === "refused") keptOwn();
}

/** The address stays as it is, so a shared link still leads to its view. @param {boolean} refused */
function askForToken(refused) {
  const box = input("token", { type: "password", required: true });
  const signIn = form(
    "card sign-in",
    async (values) => {
      const fromLink = /#token=(.+)/.exec(values.token);
      const given = fromLink ? decodeURIComponent(fromLink[1]) : values.token;
      if (!/^[!-~]+$/.test(given))
        throw new FieldError("token", "A token is plain ASCII without spaces. Copy it again.");
      restartWith(given);
    },
    h("h1", "", "Sign in to Dumpscope"),
    refused && notice("bad", "The server refused this browser's token."),
    field("Token", box, ["Paste the token, or the whole link, that ", h("code", "", "dumpscope serve"), " printed."]),
    submitButton("Sign in"),
  );
  fill(document.body, h("main", "", signIn));
  box.focus();
}
