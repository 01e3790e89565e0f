// Requests to the broker that served the page. Paths are relative, so that a proxy may add a prefix.

/** A connection to a machine that has vanished would otherwise hold up its poll for many minutes. */
const READ_TIMEOUT_MS = 60_000;

/** `status` is 0 if no answer came. */
export class Failure extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The login is kept only here, and so ends with the page. */
export const session = {
  /** @type {?string} */
  authorization: null,
  /** @type {?{principal: string, login: boolean, authorizer: boolean, cluster_id: string, broker_id: number, version: string}} */
  who: null,
  answeredAtMs: Date.now(),
};

const path = (/** @type {(string | number)[]} */ parts) => parts.map(encodeURIComponent).join("/");

/** One of corelog's own routes. @param {...(string | number)} parts */
export const own = (...parts) => `api/v1/${path(parts)}`;

/** A route of the Kafka REST API. @param {...(string | number)} parts */
export const v3 = (...parts) => `v3/clusters/${path([session.who.cluster_id, ...parts])}`;

/** @param {string} route @param {Record<string, unknown>} values those that are absent or empty are left out */
export function withQuery(route, values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return `${route}?${new URLSearchParams(given)}`;
}

/**
 * @param {string} method @param {string} route
 * @param {{body?: unknown, signal?: AbortSignal, alsoAccept?: number}} options
 */
async function request(method, route, { body, signal, alsoAccept }) {
  // The first header keeps the browser's own password prompt away.
  const headers = { "X-Requested-With": "corelog-console" };
  if (session.authorization) headers.Authorization = session.authorization;
  if (body) headers["Content-Type"] = "application/json";
  let response;
  let text;
  try {
    response = await fetch(route, { method, headers, signal, body: JSON.stringify(body), cache: "no-store" });
    text = await response.text();
  } catch {
    const doubt = method === "GET" ? "" : " The change may or may not have been made.";
    throw new Failure(0, `The broker did not answer.${doubt}`);
  }
  const reply = text && response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : null;
  // An error that is not JSON is a proxy's.
  if (response.ok || reply) session.answeredAtMs = Date.now();
  if (response.status === 401 && session.who) dispatchEvent(new Event("signout"));
  // A record that is refused has its error in the body of a 200.
  if ((response.ok && !(reply?.error_code >= 400)) || response.status === alsoAccept) return reply;
  throw new Failure(response.status, reply?.message ?? `The answer was status ${response.status}.`);
}

/** @param {string} route @param {AbortSignal} [signal] @param {number} [alsoAccept] a status that is no failure */
export function get(route, signal, alsoAccept) {
  const signals = [signal, AbortSignal.timeout(READ_TIMEOUT_MS)].filter(Boolean);
  return request("GET", route, { signal: AbortSignal.any(signals), alsoAccept });
}

/** @param {"POST" | "PUT" | "PATCH" | "DELETE"} method @param {string} route @param {unknown} [body] */
export const send = (method, route, body) => request(method, route, { body });

/** @param {string | Uint8Array} content */
export function toBase64(content) {
  const bytes = typeof content === "string" ? new TextEncoder().encode(content) : content;
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}
