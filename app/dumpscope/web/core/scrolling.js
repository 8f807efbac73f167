// Gives each entry of the browser's history its scroll position back, though its view loads only afterwards.

const PATIENCE_MS = 10_000;

/** @type {Map<number, number>} */
const positions = new Map();
let entry = 0;
let restoring = new AbortController();

history.scrollRestoration = "manual";

/** Call it before the view changes. @param {boolean} toTop For an entry that is new. */
export function enterHistoryEntry(toTop) {
  if (history.state?.entry === entry) return;
  positions.set(entry, scrollY);
  entry = history.state?.entry ?? Math.random();
  history.replaceState({ entry }, "");
  restoring.abort();
  const wanted = positions.get(entry);
  if (wanted === undefined) return toTop && scrollTo(0, 0);
  restoring = new AbortController();
  const signal = AbortSignal.any([restoring.signal, AbortSignal.timeout(PATIENCE_MS)]);
  const growth = new ResizeObserver(() => scrollTo(0, wanted));
  growth.observe(document.body);
  signal.onabort = () => growth.disconnect();
  for (const type of ["wheel", "keydown", "pointerdown"]) addEventListener(type, () => restoring.abort(), { signal });
}
