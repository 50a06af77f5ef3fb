// The token, and the requests that need it.

const KEY = "safekv.token";
const GET_MS = 5000;
const POST_MS = 120_000;
const REST_FACTOR = 10;
const MAX_REST_MS = 15_000;

export class WrongToken extends Error {}

export const token = () => sessionStorage.getItem(KEY);
export const signIn = (text) => sessionStorage.setItem(KEY, text.trim());
export const signOut = () => sessionStorage.removeItem(KEY);

/** A link may end in `#TOKEN`. It must not stay in the address bar, where it would be copied. */
export function takeTokenFromAddress() {
  const fragment = location.hash.slice(1);
  if (!fragment) return;
  history.replaceState(null, "", location.pathname + location.search);
  try {
    signIn(decodeURIComponent(fragment));
  } catch {
    signIn(fragment);
  }
}

export const get = (route) => call(route, { signal: AbortSignal.timeout(GET_MS) }).then(asJson);

export const getFile = (route) =>
  call(route, { signal: AbortSignal.timeout(POST_MS) }).then((reply) => reply.blob());

/** `body` is an object, or its JSON. */
export function post(route, body = {}) {
  const wellFormed = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);
  const json = typeof body === "string" ? body : JSON.stringify(body, wellFormed);
  return call(route, { method: "POST", body: json, signal: AbortSignal.timeout(POST_MS) }).then(asJson);
}

/** For a costly question on each poll. A call is skipped unless the last one has long been over. */
export function paced(ask) {
  let dueAt = 0;
  return async () => {
    const startedAt = performance.now();
    if (startedAt < dueAt) return;
    dueAt = Infinity;
    await ask().finally(() => {
      dueAt = performance.now() + Math.min(MAX_REST_MS, REST_FACTOR * (performance.now() - startedAt));
    });
  };
}

const notTheDetector = ({ status }) => new Error(`The answer was HTTP ${status}, and not the detector’s`);
const asJson = (reply) => reply.json().catch(() => Promise.reject(notTheDetector(reply)));

/** Throws `WrongToken`, or an error whose message can be shown. */
async function call(route, options) {
  if (/[\0\r\n]/.test(token())) throw new WrongToken();
  // A header holds bytes, and the detector reads them as UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token()));
  const headers = { Authorization: `Bearer ${bytes}`, "Content-Type": "application/json" };
  const reply = await fetch(`v1/${route}`, {
    headers,
    cache: "no-store",
    redirect: "error",
    ...options,
  }).catch((cause) => Promise.reject(new Error("It does not answer", { cause })));
  if (reply.ok) return reply;
  const cause = (await reply.json().catch(() => null))?.error;
  if (reply.status === 401) throw new WrongToken(cause);
  throw cause ? new Error(cause) : notTheDetector(reply);
}
