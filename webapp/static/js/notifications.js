// Shows browser notifications about the user's runs while any page is open, if the user has enabled them.

const POLL_INTERVAL_MS = 10_000;
const LAST_ID_KEY = `news:${document.body.dataset.user}`; // the last id that any tab has fetched; absent while disabled

const toggle = document.getElementById("notify");
const isEnabled = () => window.Notification?.permission === "granted" && localStorage.getItem(LAST_ID_KEY) !== null;

async function fetchNotifications(query = "") {
  const response = await fetch(`${document.body.dataset.notificationsUrl}${query}`, { headers: { "X-Requested-With": "fetch" } });
  return response.ok ? response.json() : null;
}

async function pollNotifications() {
  if (!isEnabled()) return;
  const result = await fetchNotifications(`?after=${localStorage.getItem(LAST_ID_KEY)}`).catch(() => null);
  if (!result || !isEnabled()) return;
  for (const { id, title, body, path } of result.news.filter(({ id }) => id > Number(localStorage.getItem(LAST_ID_KEY)))) {
    new Notification(title, { body, tag: `gymdeck-${id}` }).addEventListener("click", () => window.open(path));
  }
  localStorage.setItem(LAST_ID_KEY, result.last);
}

if (toggle && window.Notification && isSecureContext) {
  toggle.closest("[hidden]").hidden = false;
  toggle.checked = isEnabled();
  toggle.addEventListener("change", async () => {
    localStorage.removeItem(LAST_ID_KEY);
    if (toggle.checked && (await Notification.requestPermission()) === "granted") localStorage.setItem(LAST_ID_KEY, (await fetchNotifications()).last);
    toggle.checked = isEnabled();
  });
}
setInterval(pollNotifications, POLL_INTERVAL_MS);
document.addEventListener("visibilitychange", pollNotifications);
