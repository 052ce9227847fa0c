// Keeps the page current. The server renders everything; this changes only the nodes that differ, so that the
// scroll position, focus, selection, open rows and typed text all stay.
"use strict";

// A stream for each tab would use up the six connections that a browser allows, so tabs ask in turn.
const PAUSE_MS = 400;
const PATIENCE_MS = 6000;
const root = document.documentElement;

function keyOf(node) {
  return node.nodeName + (node.id || node.dataset?.key || "");
}

function mergeAttributes(old, fresh) {
  // Whether a row is open is the reader's choice.
  const ours = (name) => name !== "open" && name !== "data-copied";
  for (const name of old.getAttributeNames().filter(ours)) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (ours(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

function merge(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  mergeAttributes(old, fresh);
  const spare = new Map();
  for (const child of old.childNodes) {
    if (!spare.has(keyOf(child))) spare.set(keyOf(child), []);
    spare.get(keyOf(child)).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    // Text is matched by its place, so that it never makes an element move.
    const kept = child.nodeType === Node.ELEMENT_NODE && spare.get(keyOf(child))?.shift();
    if (kept) merge(kept, child);
    return kept || child;
  });
  const staying = new Set(wanted);
  for (const child of [...old.children]) {
    if (!staying.has(child)) child.remove();
  }
  let next = old.firstChild;
  const dropNext = () => {
    const dropped = next;
    next = next.nextSibling;
    dropped.remove();
  };
  for (const child of wanted) {
    if (child.nodeType === Node.TEXT_NODE && next?.nodeType === Node.TEXT_NODE) {
      merge(next, child);
      next = next.nextSibling;
      continue;
    }
    while (child.parentNode === old && next.nodeType === Node.TEXT_NODE) dropNext();
    if (child === next) next = next.nextSibling;
    else old.insertBefore(child, next);
  }
  while (next) dropNext();
}

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const focused = document.activeElement;
  merge(document.body, fresh.body);
  document.title = fresh.title;
  // An element that has moved has lost the focus.
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

let shown = { url: "", tag: null };
let asking = null;
let timer = 0;

async function refresh() {
  clearTimeout(timer);
  asking?.abort();
  if (document.hidden) return;
  const mine = (asking = new AbortController());
  const limit = setTimeout(() => mine.abort(), PATIENCE_MS);
  const url = location.pathname + location.search;
  try {
    const headers = shown.url === url && shown.tag ? { "If-None-Match": shown.tag } : {};
    const response = await fetch(url, { headers, signal: mine.signal, cache: "no-store" });
    if (response.status !== 304) {
      if (!response.headers.get("Content-Type").startsWith("text/html")) throw new Error(response.statusText);
      show(await response.text());
      shown = { url, tag: response.headers.get("ETag") };
    }
    delete root.dataset.lost;
  } catch {
    if (asking === mine && !document.hidden) root.dataset.lost = "";
  }
  clearTimeout(limit);
  if (asking === mine) timer = setTimeout(refresh, PAUSE_MS);
}

function goInPlace(query) {
  history.replaceState(null, "", location.pathname + query);
  refresh();
}

function filter(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value)).toString();
  goInPlace(query && "?" + query);
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  if (root.dataset.theme === system) localStorage.removeItem("theme");
  else localStorage.setItem("theme", root.dataset.theme);
}

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.dataset.copied = "";
    setTimeout(() => delete button.dataset.copied, 1500);
  } catch {
    getSelection().selectAllChildren(code);
  }
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("a[data-in-place], button");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (target.id === "theme") switchTheme();
  else if (target.matches(".copy")) copy(target);
  else goInPlace(target.search);
});
for (const type of ["input", "submit"]) {
  document.addEventListener(type, (event) => {
    const form = event.target.closest("form[data-in-place]");
    if (!form) return;
    event.preventDefault();
    filter(form);
  });
}
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  event.preventDefault();
  (document.getElementById("filter") || document.getElementById("search")).focus();
});
document.addEventListener("visibilitychange", refresh);
document.addEventListener("DOMContentLoaded", () => (timer = setTimeout(refresh, PAUSE_MS)));

// This comes last, since it throws in a browser that blocks storage.
root.dataset.theme = localStorage.getItem("theme") ?? "";
