// Live refresh, selecting rows, and guarding forms. Every page also works without this script.

// An element with data-every is refreshed that many seconds after it was last drawn.
const lastAsked = new WeakMap();

function isInUse(element) {
  const selection = getSelection();
  return (
    element.querySelector("[name=ids]:checked") ||
    element.querySelector("[data-draft]:not(:placeholder-shown)") ||
    element.matches(":active") ||
    element.querySelector(":is(select, textarea, input:not([type=checkbox])):focus") ||
    (!selection.isCollapsed && selection.containsNode(element, true))
  );
}

function refreshDue() {
  if (document.hidden) return;
  const now = performance.now();
  for (const element of document.querySelectorAll("[data-every]")) {
    if (!lastAsked.has(element)) lastAsked.set(element, now);
    if (now - lastAsked.get(element) < element.dataset.every * 1000) continue;
    if (element.matches(".htmx-request") || isInUse(element)) continue;
    lastAsked.set(element, now);
    htmx.trigger(element, "refresh");
  }
}
setInterval(refreshDue, 250);

// What the reader has unfolded, scrolled to or focused outlasts a refresh.
let places = [];
let focused = null;
const identity = (control) => control.href ?? control.ariaLabel ?? control.textContent;

document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (isInUse(detail.target)) detail.shouldSwap = false;
  focused = detail.target.contains(document.activeElement) ? identity(document.activeElement) : null;
  const parts = detail.target.querySelectorAll("details[id], pre[id], .scroll[id], .value[id]");
  places = [...parts].map(({ id, open, scrollTop, scrollLeft }) => ({ id, open, scrollTop, scrollLeft }));
});
document.addEventListener("htmx:afterSettle", () => {
  for (const place of places.splice(0)) Object.assign(document.getElementById(place.id) ?? {}, place);
  if (focused === null) return;
  const controls = [...document.querySelectorAll("main :is(a, button, input, summary)")];
  controls.find((control) => identity(control) === focused)?.focus({ preventScroll: true });
});

document.addEventListener("htmx:afterRequest", ({ detail: { xhr } }) => {
  document.getElementById("offline").hidden = xhr.status > 0 && xhr.status < 500;
});

document.addEventListener("change", ({ target }) => {
  const form = target.form;
  if (target.matches("[data-submit]")) form.requestSubmit();
  if (!target.matches("[name=ids], [data-select-all]")) return;
  if (target.matches("[data-select-all]")) {
    for (const box of form.querySelectorAll("[name=ids]")) box.checked = target.checked;
  }
  const count = form.querySelectorAll("[name=ids]:checked").length;
  form.querySelector("[data-scope]").textContent = count ? `${count} selected` : "All that match";
});

// A form marked data-once ignores a second click while the first is on its way.
document.addEventListener("submit", (event) => {
  if (!event.target.matches("[data-once]")) return;
  if (event.target.ariaBusy) event.preventDefault();
  event.target.ariaBusy = "true";
});
addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("[data-once]")) form.ariaBusy = null;
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});
