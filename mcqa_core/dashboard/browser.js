// What Streamlit cannot do from the server. browser.py writes the hidden tags that this reads.
// It runs again whenever Streamlit redraws it, so it must set itself up only once.
window.mcqaLens ??= (() => {
  // A mark's URL, if its chart has links and the mark has the fields that fill them in.
  function getMarkUrl(mark) {
    const tag = mark.closest('[class*="st-key-figure-"]')?.querySelector("[data-marks]");
    const row = mark.__data__?.datum;
    if (!tag || !row) return null;
    const { base, fields } = JSON.parse(tag.dataset.marks);
    const url = new URL(base, location);
    for (const [key, field] of Object.entries(fields)) {
      if (row[field] == null) return null;
      url.searchParams.append(key, row[field]);
    }
    return url;
  }

  function getLinkUrl(element) {
    const link = element.closest("a.inner");
    return link ? new URL(link.href) : getMarkUrl(element);
  }

  function prepareHover({ target }) {
    if (getMarkUrl(target)) target.style.cursor = "pointer";
    if (target.matches(".term")) target.style.setProperty("--from-left", `${target.offsetLeft}px`);
  }
  document.addEventListener("pointerover", prepareHover);
  document.addEventListener("focusin", prepareHover);

  document.addEventListener("click", (event) => {
    const url = getLinkUrl(event.target);
    if (!url) return;
    event.preventDefault();
    if (event.detail > 1) return; // the second half of a double click
    if (event.ctrlKey || event.metaKey) return void open(url);
    // Streamlit follows this as it follows Back: with no reload, and no entry of its own.
    history.pushState({}, "", url);
    dispatchEvent(new PopStateEvent("popstate"));
  });

  document.addEventListener("click", async ({ target }) => {
    if (!target.matches("button.copy")) return;
    // Without HTTPS a page has no clipboard, and the selection is left for the reader to copy.
    getSelection().selectAllChildren(target.previousElementSibling);
    await navigator.clipboard?.writeText(target.previousElementSibling.textContent);
    target.textContent = navigator.clipboard ? "Copied" : "Selected";
  });

  function completeUrl(tag) {
    const url = new URL(location);
    for (const [key, values] of Object.entries(JSON.parse(tag.dataset.view))) {
      url.searchParams.delete(key);
      for (const value of values) url.searchParams.append(key, value);
    }
    if (url.href !== location.href) history.replaceState({}, "", url);
  }

  // The page scrolls in an element, whose offset the browser does not restore on Back or Forward.
  // Content arrives gradually, so the offset is reapplied until the user's next input.
  const scrollOffsets = new Map();
  const getScroller = () => document.querySelector(".stMain");
  let pendingOffset, clickOffset;
  function restoreScrollOffset() {
    if (pendingOffset !== undefined) getScroller().scrollTop = pendingOffset;
  }
  const contentObserver = new ResizeObserver(restoreScrollOffset);
  window.navigation?.addEventListener("currententrychange", ({ from, navigationType }) => {
    if (navigationType === "replace") return;
    scrollOffsets.set(from.key, pendingOffset ?? clickOffset ?? getScroller().scrollTop);
    [pendingOffset, clickOffset] = [scrollOffsets.get(navigation.currentEntry.key), undefined];
    contentObserver.disconnect();
    contentObserver.observe(document.querySelector(".stMainBlockContainer"));
  });
  document.addEventListener("scroll", restoreScrollOffset, true);
  // Streamlit's page links scroll to the top before they add their history entry.
  document.addEventListener("click", () => (clickOffset = getScroller().scrollTop), true);
  for (const type of ["wheel", "pointerdown", "keydown"]) {
    document.addEventListener(type, () => (pendingOffset = clickOffset = undefined), true);
  }

  // Not smoothly: a chart that is drawn on the way would stop the scrolling.
  const revealed = new Set();
  function revealContainer(tag) {
    if (revealed.has(tag.dataset.reveal)) return;
    revealed.add(tag.dataset.reveal);
    tag.closest(".stVerticalBlock").scrollIntoView({ block: "start" });
  }

  const handled = new WeakSet();
  function handleRequests() {
    for (const tag of document.querySelectorAll("[data-view], [data-reveal]")) {
      if (handled.has(tag)) continue;
      handled.add(tag);
      (tag.dataset.view ? completeUrl : revealContainer)(tag);
    }
  }
  new MutationObserver(handleRequests).observe(document.body, { childList: true, subtree: true });
  handleRequests();
  return true;
})();
