// The admin token, and the one request that needs it.

const KEY = "safekv.token";
const TIMEOUT_MS = 5000;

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

/** Throws `WrongToken`, or an error whose message can be shown. */
export async function fetchStatus() {
  if (/[\0\r\n]/.test(token())) throw new WrongToken();
  // A header holds bytes, and the detector reads them as UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token()));
  const reply = await fetch("v1/status", {
    headers: { Authorization: `Bearer ${bytes}` },
    cache: "no-store",
    redirect: "error",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(failWith("It does not answer."));
  if (reply.status === 401) throw new WrongToken();
  if (!reply.ok) throw new Error(`The answer was HTTP ${reply.status}.`);
  return reply.json().catch(failWith("The answer was not its status."));
}

function failWith(message) {
  return (cause) => Promise.reject(new Error(message, { cause }));
}
