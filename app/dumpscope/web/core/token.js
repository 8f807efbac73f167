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

/** Moves the token of `#token=…` from the address and its history entry into the browser. Tells if there was one. */
export function takeTokenFromAddress() {
  if (!location.hash.startsWith("#token=")) return false;
  // In a fragment a plus sign is no space.
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  localStorage.setItem(KEY, given ?? "");
  history.replaceState(null, "", location.pathname);
  return true;
}
