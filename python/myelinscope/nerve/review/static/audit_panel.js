// The side panel of both audits.

import { capitalize, createHtml, formatInteger, getElement, updateChildren } from "../viewer/dom.js";

const AUDITS = {
  status: {
    title: "How often are the rules wrong?",
    hint: "Fibers come in random order, and their status is hidden until you decide. Skip none.",
    unit: "fibers",
    defaultTarget: 200,
    outcome: "wrong",
    describeCoverage: (slides) => `Covers every detection on ${slides}, outside ignored areas. For missed fibers, use the recall audit.`,
  },
  recall: {
    title: "How many fibers are missed?",
    hint: "Fields come in random order. Click each fiber that has no outline and whose center is in the frame. Shaded parts are not measured: skip them. A second click removes a mark.",
    unit: "fields",
    defaultTarget: 30,
    outcome: "fibers missed",
    describeCoverage: (slides) => `Covers the measured regions of ${slides}, without folds. Marks are counted here, and add no fiber to the tables.`,
  },
};
const formatPercent = (fraction) => `${(100 * fraction).toFixed(1)}%`;
const createRow = (className, heading, tag, ...texts) =>
  createHtml("tr", { class: className }, createHtml("th", {}, heading), ...texts.map((text) => createHtml(tag, {}, text)));

/** Show `audit`, the server's summary of one. Its target is 0 until it is started. */
export function renderAudit(audit) {
  const { kind, target, judged_count, error_count, fiber_count, rate, low, high } = audit;
  const { title, hint, unit, defaultTarget, outcome, describeCoverage } = AUDITS[kind];
  const texts = {
    "audit-title": title,
    "audit-hint": hint,
    "audit-unit": unit,
    "audit-start": target ? "Change" : "Start",
    "audit-progress": target ? `${formatInteger(judged_count)} of ${formatInteger(target)} ${unit} judged` : "",
    "audit-coverage": describeCoverage(audit.coverage),
    rate: fiber_count ? formatPercent(rate) : "",
    interval: fiber_count ? `${error_count} of ${fiber_count} ${outcome}; 95% interval ${formatPercent(low)} to ${formatPercent(high)}` : "",
  };
  for (const [id, text] of Object.entries(texts)) {
    if (getElement(id).textContent !== text) getElement(id).textContent = text;
  }
  const form = getElement("audit-form");
  if (form.dataset.kind !== kind || form.dataset.target !== String(target)) getElement("audit-target").value = target || defaultTarget;
  Object.assign(form.dataset, { kind, target });
  getElement("audit-start").classList.toggle("primary", !target);
  getElement("audit-end").hidden = !target || !audit.is_complete;
  const rows = Object.entries(audit.by_status ?? {}).map(([status, [errors, judged, min, max]]) =>
    createRow(status, capitalize(status), "td", `${errors} of ${judged}`, `${Math.floor(100 * min)}–${Math.ceil(100 * max)}%`),
  );
  updateChildren(getElement("rates"), ...(rows.length ? [createRow("hint", "The rules said", "th", "Wrong", "Interval"), ...rows] : []));
}
