// The connection to `ctl dashboard`. It is opened again whenever it breaks. page.py describes the messages.

import { redraw } from "./redraw.js";

const LONGEST_RETRY_MS = 5000;

/** @type {WebSocket | undefined} */
let socket;
/** @type {Map<number, {resolve: (reply: any) => void, reject: (error: Error) => void}>} */
const calls = new Map();
let lastCall = 0;

export const connection = { isLost: false };

/** Take the token out of the address bar, and keep it where only this port's pages can read it. */
function token() {
  const given = new URLSearchParams(location.search).get("token");
  if (given) {
    localStorage.setItem("token", given);
    history.replaceState(null, "", `/${location.hash}`);
  }
  return localStorage.getItem("token") ?? "";
}

/**
 * @param {() => void} onOpen
 * @param {(updates: any[]) => void} onUpdates
 */
export function connect(onOpen, onUpdates, failures = 0) {
  socket = new WebSocket(`ws://${location.host}/socket?token=${encodeURIComponent(token())}`);
  let failed = failures;
  socket.onopen = () => {
    failed = 0;
    connection.isLost = false;
    onOpen();
    redraw();
  };
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (message.updates) return onUpdates(message.updates);
    const call = calls.get(message.id);
    calls.delete(message.id);
    if ("error" in message) call?.reject(new Error(message.error));
    else call?.resolve(message.reply);
  };
  socket.onclose = () => {
    connection.isLost = true;
    for (const call of calls.values()) call.reject(new Error("the connection broke, so this may not have been done"));
    calls.clear();
    redraw();
    setTimeout(() => connect(onOpen, onUpdates, failed + 1), Math.min(250 * 2 ** failed, LONGEST_RETRY_MS));
  };
}

/**
 * @param {object} message
 * @returns {boolean} Whether there was a connection to send it on.
 */
export function send(message) {
  if (socket?.readyState !== WebSocket.OPEN) return false;
  socket.send(JSON.stringify(message));
  return true;
}

/**
 * Carry out one of the controls of controls.py.
 * @param {string} control
 * @param {string} model
 * @param {object} parameters
 * @returns {Promise<any>}
 */
export function call(control, model, parameters) {
  return new Promise((resolve, reject) => {
    const id = ++lastCall;
    if (send({ id, control, model, arguments: parameters })) calls.set(id, { resolve, reject });
    else reject(new Error("`ctl dashboard` is not running"));
  });
}
