// Follows the server's event log, and finds its way back after any interruption.

import { ApiError, apiUrl, get } from "./api.js";
import { token } from "./token.js";

// Hits are left out: a check can make a million. Its job's events come a few times a second, and views list again then.
const TYPES = "job,dump,watchpoint";
// A tunnel can die without closing. Heartbeats come every 15 seconds by default.
const SILENCE_MS = 60_000;
const LONGEST_PAUSE_MS = 5000;

/**
 * @typedef {object} Listener
 * @property {() => Promise<void>} list Events may have been missed, so list everything; later changes will come as events.
 * @property {(event: Api.Event) => void} event
 * @property {(state: "live" | "polling" | "lost") => void} connection `polling`: HTTP works, but no socket opens.
 */

/** @param {Listener} listener */
export async function follow(listener) {
  for (let pause = 250; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
    let polling = false;
    // A new cursor each time serves a dropped line, an expired cursor (410, 4410) and a restarted server alike.
    try {
      /** @type {Api.Page<Api.Event>} */
      const now = await get("events", { limit: 1 }, AbortSignal.timeout(SILENCE_MS));
      await listener.list();
      polling = !(await listen(now.seq, listener));
      if (!polling) pause = 250;
    } catch (error) {
      if (!(error instanceof ApiError)) reportError(error);
      else if (error.status === 401) return;
    }
    listener.connection(polling ? "polling" : "lost");
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

/** Ends with the socket, and tells whether it ever opened. @param {number} after @param {Listener} listener */
function listen(after, listener) {
  const url = apiUrl("events", { after, type: TYPES });
  url.protocol = url.protocol.replace("http", "ws");
  const base64url = btoa(token() ?? "")
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
  const socket = new WebSocket(url, ["dumpscope", `bearer.${base64url}`]);
  return new Promise((resolve) => {
    let opened = false;
    const end = () => {
      clearTimeout(watchdog);
      socket.close();
      resolve(opened);
    };
    let watchdog = setTimeout(end, SILENCE_MS);
    socket.onclose = end;
    socket.onopen = () => {
      opened = true;
      listener.connection("live");
    };
    socket.onmessage = (message) => {
      clearTimeout(watchdog);
      watchdog = setTimeout(end, SILENCE_MS);
      listener.event(JSON.parse(message.data));
    };
  });
}
