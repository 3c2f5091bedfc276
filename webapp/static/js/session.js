// Handles expired sessions and network failures: a banner names the problem, and the page is left unchanged.

const RETRY_DELAY_MS = 1000;

const offlineBanner = document.getElementById("offline");
const signedOutBanner = document.getElementById("signed-out"); // absent from the pages that need no sign-in
let signInPromise = null; // while signed out, resolves at the next sign-in

export const waitRetryDelay = () => new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));

/** Reads the token from the cookie, because signing in rotates it and the token in the page may be stale. */
export const getCsrfToken = () => document.cookie.match(/(?:^|; )gymdeck_csrf=(\w+)/)?.[1] ?? "";

export function showOffline(isOffline) {
  offlineBanner.hidden = !isOffline;
}

/** Resolves to 200 if signed in and 401 if not. Any other result means that the server is unavailable. */
async function fetchSessionStatus() {
  const options = { method: "HEAD", headers: { "X-Requested-With": "fetch" } };
  const response = await fetch(signedOutBanner.dataset.sessionUrl, options).catch(() => null);
  return response?.status;
}

export const hasSessionExpired = async () => signedOutBanner !== null && (await fetchSessionStatus()) === 401;

/** Shows the banner, and resolves once the user has signed in again in another tab. */
export function waitForSignIn() {
  signInPromise ??= (async () => {
    signedOutBanner.hidden = false;
    do await waitRetryDelay();
    while ((await fetchSessionStatus()) !== 200);
    signedOutBanner.hidden = true;
    signInPromise = null;
  })();
  return signInPromise;
}

/** Calls `fetch` with the CSRF token. If the session has expired, waits for the next sign-in and retries. */
export async function fetchWithSession(url, options = {}) {
  for (;;) {
    const headers = { ...options.headers, "X-Requested-With": "fetch", "X-CSRFToken": getCsrfToken() };
    const response = await fetch(url, { ...options, headers });
    if (response.status !== 401) return response;
    await waitForSignIn();
  }
}

document.addEventListener("htmx:configRequest", ({ detail }) => {
  detail.headers["X-CSRFToken"] = getCsrfToken();
  detail.formData.delete("csrfmiddlewaretoken"); // it would take precedence over the header
});

document.addEventListener("htmx:afterRequest", ({ detail: { xhr, elt } }) => {
  const isPolling = elt.getAttribute("hx-trigger")?.includes("every");
  if (xhr.status === 401) waitForSignIn();
  else if (xhr.status === 404 && isPolling) location.reload(); // the 404 page says that the object was deleted
  else if (xhr.status) showOffline(xhr.status >= 500);
});

document.addEventListener("htmx:sendError", () => showOffline(true));
