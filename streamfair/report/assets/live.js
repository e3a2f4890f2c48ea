"use strict";
const PATIENCE = 3000; // milliseconds past its usual time, after which an answer is late
let usualTime = 0;

// Change only what differs, so that scrolling, focus and selected text survive a refresh.
function update(node, fresh) {
  if (node.dataset?.figure && fresh.dataset?.figure) {
    node.dataset.figure = fresh.dataset.figure;
    node.ariaLabel = fresh.ariaLabel;
  } else if (node.nodeType !== Node.ELEMENT_NODE || !node.cloneNode().isEqualNode(fresh.cloneNode())) {
    if (!node.isEqualNode(fresh)) node.replaceWith(fresh);
  } else {
    const [own, others] = [[...node.childNodes], [...fresh.childNodes]];
    others.forEach((other, i) => (own[i] ? update(own[i], other) : node.append(other)));
    own.slice(others.length).forEach((child) => child.remove());
  }
}

async function refresh() {
  const address = location.href;
  const offline = document.getElementById("offline");
  const start = performance.now();
  const late = setTimeout(() => (offline.hidden = false), usualTime + PATIENCE);
  const text = await fetch(address, { cache: "no-store", signal: AbortSignal.timeout(30_000) })
    .then((answer) => (answer.ok ? answer.text() : null))
    .catch(() => null);
  clearTimeout(late);
  offline.hidden = text !== null;
  if (text === null) return;
  usualTime = performance.now() - start;
  if (address !== location.href || isDragging) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  update(document.querySelector("main"), page.querySelector("main"));
  document.title = page.title;
  drawCharts();
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    // A page that is slow to make is asked for less often: its server also does the counting.
    setTimeout(poll, Math.min(Math.max(1000, 5 * usualTime), 15_000));
  }
}

addEventListener("click", (event) => {
  const link = event.target.closest("nav a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.href);
  refresh();
});
addEventListener("popstate", refresh);
setTimeout(poll, 1000);
