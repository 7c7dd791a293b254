// What both review pages share: requests, the task queue, the undo history, keys and the header.
// A decision is shown only after the server has saved it.

import { createHtml, getElement, updateChildren } from "./dom.js";

const POLL_INTERVAL_MS = 1500;
const STALE_POLL_INTERVAL_MS = 400; // While the tables are being updated.
const DISCONNECTED_MESSAGE = "The review is no longer running. What is shown as decided is saved. Start it again to go on.";

/** The state that survives a reload of this tab. `position` is whatever the product needs to show the same view again. */
export const state = {
  position: {}, showsOutlines: true, isBright: false, undoStack: [], redoStack: [],
  ...JSON.parse(sessionStorage.getItem(location.pathname)),
};
let product = null;
let queue = Promise.resolve();
let pendingCount = 0;
let hasStaleTables = false;
let failure = null; // That of a user's action stays until their next one.

export async function postJson(route, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, priority: "high" };
  const response = await fetch(route, { ...options, body: JSON.stringify(body) }).catch(() => null);
  if (!response || response.status === 403) throw new Error(DISCONNECTED_MESSAGE);
  const result = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(result.error ?? `The server failed (${response.status}). The terminal gives the cause.`);
  if (result?.notices) renderServerStatus(result);
  return result;
}

function renderServerStatus({ has_stale_tables, notices }) {
  hasStaleTables = has_stale_tables;
  getElement("tables").textContent = has_stale_tables ? "Updating the tables…" : "Tables up to date";
  updateChildren(getElement("notices"), ...notices.map((notice) => createHtml("p", {}, notice)));
}

/** Run `task` after those before it, so that fast typing keeps its order, and then render. */
export function enqueueTask(task, { isBackground = false } = {}) {
  pendingCount += 1;
  if (!isBackground) document.body.setAttribute("aria-busy", true);
  queue = queue.then(async () => {
    try {
      await task();
      if (!isBackground || failure?.isBackground) failure = null;
    } catch (error) {
      if (!isBackground || !failure) failure = { message: error.message, isBackground };
    }
    renderPage();
    pendingCount -= 1;
    if (!pendingCount) document.body.setAttribute("aria-busy", false);
  });
}

/** Return a function that enqueues `task`, unless it is already queued and has not started. */
export function coalesceTask(task) {
  let isQueued = false;
  return () => {
    if (isQueued) return;
    isQueued = true;
    enqueueTask(() => {
      isQueued = false;
      return task();
    });
  };
}

function renderPage() {
  sessionStorage.setItem(location.pathname, JSON.stringify(state));
  getElement("error").hidden = !failure;
  updateChildren(getElement("error"), createHtml("span", {}, failure?.message ?? ""));
  getElement("undo").disabled = !state.undoStack.length;
  getElement("outlines").setAttribute("aria-pressed", state.showsOutlines);
  getElement("brighten").setAttribute("aria-pressed", state.isBright);
  getElement("stage").classList.toggle("without-outlines", !state.showsOutlines);
  getElement("stage").classList.toggle("bright", state.isBright);
  if (getElement("slide") !== document.activeElement) getElement("slide").value = state.position.slide ?? "";
  product.render();
}

export function showMessage(text) {
  getElement("message").textContent = text;
}

/** Send a change to `route`, add it to the undo history, and return the response. */
export async function saveStep(route, body) {
  const result = await postJson(route, body).catch((error) => {
    throw new Error(`Not saved. ${error.message}`);
  });
  if (result.description) {
    state.undoStack.push({ step: result.step, position: structuredClone(state.position) });
    state.redoStack = [];
  }
  showMessage(result.description ? `${result.description} · saved` : "Nothing to change");
  return result;
}

async function revertStep(isRedo) {
  const [source, destination] = isRedo ? [state.redoStack, state.undoStack] : [state.undoStack, state.redoStack];
  if (!source.length) return;
  const { step, position } = source.at(-1);
  const result = await postJson("undo", { step });
  source.pop();
  destination.push({ step: result.step, position });
  await product.navigate(position);
  showMessage(result.description ? `${isRedo ? "Redone" : "Undone"}: ${result.description}` : "Left as it is: changed otherwise since");
}

/** Return the task for `key`, or undefined. */
function getCommand(key, modifiers) {
  if (key === (modifiers.control ? "z" : "u")) return () => revertStep(modifiers.shift);
  const commands = {
    o: () => (state.showsOutlines = !state.showsOutlines),
    b: () => (state.isBright = !state.isBright),
    "?": () => getElement("help").showModal(),
  };
  return (!modifiers.control && commands[key]) || product.getCommand(key === "=" ? "+" : key, modifiers);
}

function handleKey(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const belongsToControl =
    event.target.matches("select, input:not([type=range])") ||
    (event.target.matches("input") && key.length > 1) ||
    (event.target.matches("button") && (key === " " || key === "Enter"));
  if (belongsToControl || event.altKey || document.querySelector("dialog[open]")) return;
  const task = getCommand(key, { shift: event.shiftKey, control: event.ctrlKey || event.metaKey });
  if (!task) return;
  event.preventDefault();
  if (!event.repeat || (/^(Arrow|Page)/.test(key) && !pendingCount)) enqueueTask(task); // A held key only ever moves.
}

function handleClick(event) {
  const button = event.target.closest("button");
  if (!button || button.closest("dialog")) return;
  if (event.detail) focusStage();
  // The second click of a double-click would decide on the next item, which the user has not seen.
  if (!button.dataset.key || (event.detail > 1 && "decides" in button.dataset)) return;
  const task = getCommand(button.dataset.key, { shift: event.shiftKey, control: false });
  if (task) enqueueTask(task);
}

function schedulePoll() {
  setTimeout(() => {
    if (!pendingCount && !document.hidden) enqueueTask(product.refresh, { isBackground: true });
    schedulePoll();
  }, hasStaleTables ? STALE_POLL_INTERVAL_MS : POLL_INTERVAL_MS);
}

export function focusStage() {
  getElement("stage").focus();
}

/**
 * Start the page. `implementation` has these functions:
 * - initialize(session), with the server's description of the session;
 * - navigate(changes), which updates `state.position` and loads that view;
 * - refresh(), which reloads the current view if another tab or program has changed the results;
 * - render();
 * - getCommand(key, {shift, control}), which returns a task or undefined.
 */
export function startPage(implementation) {
  product = implementation;
  enqueueTask(async () => {
    const session = await postJson("start");
    getElement("directory").textContent = [session.directory, `deciding as ${session.reviewer}`].filter(Boolean).join(" · ");
    getElement("blind").hidden = !session.is_blind;
    const selector = getElement("slide");
    selector.append(...session.slides.map((label, value) => createHtml("option", { value }, label)));
    selector.addEventListener("change", ({ target: { value } }) => {
      focusStage();
      enqueueTask(() => product.navigate({ slide: value === "" ? null : +value }));
    });
    state.position = { slide: session.last_slide, ...state.position };
    product.initialize(session);
    focusStage();
    document.addEventListener("keydown", handleKey);
    document.addEventListener("click", handleClick);
    schedulePoll();
    await product.navigate({});
  });
}
