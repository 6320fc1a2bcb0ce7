// Fetch the page again and swap in the parts that changed, which keeps the scroll position and the search box.
const shown = new Map();
let latest = 0;

async function refresh() {
  const request = ++latest;
  const stale = document.getElementById("stale");
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (request !== latest) return;
    document.title = page.title;
    for (const part of page.querySelectorAll("[data-live]")) {
      if (shown.get(part.id) === part.innerHTML) continue;
      shown.set(part.id, part.innerHTML);
      document.getElementById(part.id).replaceWith(part);
    }
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
}

document.getElementById("find").addEventListener("input", (event) => {
  const address = new URL(location.href);
  address.searchParams.set("find", event.target.value);
  address.searchParams.delete("page");
  history.replaceState(null, "", address);
  refresh();
});

(async () => {
  for (;;) {
    await new Promise((resume) => setTimeout(resume, 1500));
    if (!document.hidden) await refresh();
  }
})();
