// Keeps the live page up to date. The server writes all of it; this fetches it again, patches it in and draws the map.
"use strict";

const POLL_MILLISECONDS = 1000;
const PATIENCE_MILLISECONDS = 5000;
const COMMAND_PATIENCE_MILLISECONDS = 60000;
const NOTICE_MILLISECONDS = 6000;

const byId = (id) => document.getElementById(id);
const drawings = new Map(); // by URL, which changes with the model
let map = null;
let shown = { html: "", at: new Date() };
let noticeTimer = 0;

async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response;
}

async function drawMap() {
  const overlay = byId("overlay");
  if (!overlay) return;
  const url = overlay.dataset.drawing;
  if (!drawings.has(url)) drawings.set(url, new Drawing(await (await get(url)).json()));
  if (byId("overlay")?.dataset.drawing !== url) return; // the user has moved on
  if (map?.root !== byId("map")) {
    map = new NetworkMap(byId("map"), (mark) => visit(`?${new URLSearchParams({ anomaly: mark.subject })}`));
  }
  map.show(drawings.get(url), JSON.parse(overlay.value));
}

function show(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  if (page.body.dataset.version !== document.body.dataset.version) return location.reload(); // a new release
  const focused = document.activeElement;
  document.title = page.title;
  patch(document.body, page.body);
  // An element loses the focus when it moves, as an alarm does that changes its place in the queue.
  if (focused !== document.activeElement) {
    const heir = focused.isConnected ? focused : byId(focused.closest("[id^=card-]")?.id)?.querySelector("a");
    heir?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const address = location.search;
  let problem = "";
  try {
    const html = await (await get(location.href)).text();
    if (address !== location.search) return;
    if (html !== shown.html) show(html);
    shown = { html, at: new Date() };
    await drawMap();
  } catch (error) {
    const since = shown.at.toLocaleString("sv");
    problem = `The console does not answer (${error.message}). This page shows how things stood at ${since}.`;
    document.title = "Not monitored · Mainsight";
    shown.html = "";
  }
  if (byId("offline").textContent !== problem) Object.assign(byId("offline"), { hidden: !problem, textContent: problem });
}

async function poll() {
  await refresh();
  setTimeout(poll, POLL_MILLISECONDS);
}

async function visit(address) {
  const pane = document.querySelector(".pane");
  history.pushState(null, "", address);
  await refresh();
  if (pane.isConnected) return;
  document.querySelector(".pane").focus({ preventScroll: true });
  scrollTo(0, 0);
}

// A refusal stays until the next notice or a click. Good news goes by itself.
function tell(text, isRefusal) {
  clearTimeout(noticeTimer);
  const notice = Object.assign(byId("notice"), { hidden: false, textContent: text, className: isRefusal ? "banner" : "" });
  if (!isRefusal) noticeTimer = setTimeout(() => { notice.hidden = true; }, NOTICE_MILLISECONDS);
}

async function send(form) {
  if (form.isSending) return;
  form.isSending = true;
  tell("Waiting for the worker…", false);
  try {
    const body = new URLSearchParams(new FormData(form));
    const response = await fetch("commands", { method: "POST", body, signal: AbortSignal.timeout(COMMAND_PATIENCE_MILLISECONDS) });
    tell(await response.text(), !response.ok);
    if (response.ok) form.reset();
  } catch (error) {
    tell(`The console did not answer (${error.message}), so the command may not have been sent.`, true);
  }
  form.isSending = false;
  await refresh();
}

document.addEventListener("click", (click) => {
  if (click.target === byId("notice")) click.target.hidden = true;
  const link = click.target.closest("a[href^='?']");
  if (!link || click.ctrlKey || click.metaKey || click.shiftKey) return;
  click.preventDefault();
  visit(link.href).then(resetFilters);
});
document.addEventListener("submit", (submission) => {
  submission.preventDefault();
  const form = submission.target;
  if (form.method === "post") send(form);
  else visit(`?${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
});
document.addEventListener("change", ({ target }) => target.form?.id === "filters" && target.form.requestSubmit());
document.addEventListener("keydown", (press) => {
  if (press.key !== "/" || press.target.matches("input")) return;
  press.preventDefault();
  byId("search").elements.find.select();
});
// Browsers slow the timers of a hidden tab, so it may be far behind when it is looked at again.
document.addEventListener("visibilitychange", refresh);
addEventListener("popstate", () => refresh().then(resetFilters));

// Make the fields show the address again, in place of what was typed.
function resetFilters() {
  for (const form of document.querySelectorAll("#filters, #search")) form.reset();
}

poll();
