// The token, and the requests that need it.

const KEY = "safekv.token";
const GET_MS = 5000;
const POST_MS = 120_000;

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

export const get = (route) => call(route, { signal: AbortSignal.timeout(GET_MS) });

export const post = (route, body = {}) =>
  call(route, { method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(POST_MS) });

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
  const answer = await reply.json().catch(() => null);
  if (reply.status === 401) throw new WrongToken(answer?.error);
  if (reply.ok && answer) return answer;
  throw new Error(answer?.error ?? `The answer was HTTP ${reply.status}, and not the detector’s`);
}
