// The token: taken from the sign-in link, and kept in the browser.

/** The server's address, with any prefix that a proxy adds. */
export const ROOT = new URL("../..", import.meta.url);

// Several servers can share an origin behind one proxy.
const KEY = `dumpscope-token ${ROOT.pathname}`;

export const token = () => localStorage.getItem(KEY);

/** Starts the page afresh with another token or none, at the same address. @param {string | null} value */
export function restartWith(value) {
  if (value === null) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, value);
  location.reload();
}

/** Calls back when another tab signs in or out. @param {() => void} listener */
export function onTokenChange(listener) {
  addEventListener("storage", (event) => (event.key === KEY || event.key === null) && listener());
}

/**
 * Moves the token of `#token=…` from the address and its history entry into the browser.
 * One that the server refuses does not replace the one that is there.
 * @returns {Promise<"none" | "taken" | "refused">}
 */
export async function takeTokenFromAddress() {
  if (!location.hash.startsWith("#token=")) return "none";
  // In a fragment a plus sign is no space.
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token") ?? "";
  history.replaceState(null, "", location.pathname);
  if (token() && token() !== given) {
    const headers = { Authorization: `Bearer ${given}` };
    const answer = await fetch(new URL("api/v1/access", ROOT), { headers }).catch(() => null);
    if (!answer?.ok) return "refused";
  }
  localStorage.setItem(KEY, given);
  return "taken";
}
