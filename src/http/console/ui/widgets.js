// The small parts that pages are made of.

import { address, h } from "./dom.js";
import { percent } from "./format.js";

/** @import { Content } from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "accent" | ""} Tone */

const RING = "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18";
const ICONS = {
  overview: "M3 12h4l3-7l4 14l3-7h4",
  topics: "M4 6h16M4 12h11M4 18h14",
  groups: "M3 12h7m0 0l4-6h7m-11 6h11m-11 0l4 6h7",
  brokers: "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h0M8 16.5h0",
  users: "M12 4a4 4 0 1 0 0 8a4 4 0 0 0 0-8M5 20c1-6 13-6 14 0",
  acls: "M12 3l8 3c0 8-3 13-8 15c-5-2-8-7-8-15zM9 11.5l2 2l4-4",
  good: `${RING}M8 12l3 3l5-6`,
  accent: `${RING}M12 8h0M12 11.5V16`,
  warn: "M12 4l9.5 16h-19zM12 10v4M12 17h0",
  bad: `${RING}M12 7.5V13M12 16h0`,
};

/** @param {keyof ICONS} name */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

/** @param {string} label @param {() => void} click @param {string} [classes] such as `primary.bad` */
export const button = (label, click, classes = "") =>
  h(`button.${classes}`, { type: "button", click }, label);

/** A button in a table, whose name tells its row. @param {string} label @param {string} subject @param {() => void} click */
export const rowButton = (label, subject, click) =>
  h("button.small", { type: "button", "aria-label": `${label} ${subject}`, click }, label);

/** A link to one topic or group. @param {string} page @param {string} name */
export const link = (page, name) => h("a", { href: address(page, name) }, name);

/** @param {Content} text @param {Tone} [tone] */
export const badge = (text, tone = "") => h(`span.badge.${tone}`, {}, text);

/** @param {...Content} content */
export const row = (...content) => h("div.row", {}, content);

/** @param {...Content} content */
export const soft = (...content) => h("span.soft", {}, content);

/** @param {Tone} tone @param {...Content} content */
export const notice = (tone, ...content) =>
  h(`div.notice.${tone}`, { role: tone === "bad" && "alert" }, icon(tone), h("div", {}, content));

/** The top of a page. @param {string} title @param {Content} about @param {...Content} actions */
export const heading = (title, about, ...actions) =>
  h("header.row.heading", {}, h("div", {}, h("h1", { tabindex: -1 }, title), h("p", {}, about)), actions);

/** @param {string} title @param {Content} beside @param {...Content} content */
export const card = (title, beside, ...content) =>
  h("section.card", {}, h("header.row.spread", {}, h("h2", {}, title), beside), content);

/** A row of large figures. @param {...[label: string, value: Content, note?: Content, tone?: Tone]} figures */
export function stats(...figures) {
  const figure = ([label, value, note, tone = ""]) =>
    h(`div.card.${tone}`, {}, h("dt", {}, label), h("dd", {}, h("b", {}, value), h("small", {}, note)));
  return h("dl.stats", {}, figures.map(figure));
}

/** Small values under their names. @param {Record<string, Content>} values */
export function facts(values) {
  const fact = ([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h("dl.row.facts", {}, Object.entries(values).map(fact));
}

/** @param {string} label @param {?number} fraction @param {Tone} [tone] */
export function meter(label, fraction, tone = "") {
  const share = Math.min(Math.max(fraction ?? 0, 0), 1);
  const bar = h("div");
  bar.style.width = percent(share);
  const attributes = { role: "meter", "aria-label": label, "aria-valuenow": Math.round(share * 100) };
  return h(`div.meter.${tone}`, attributes, bar);
}

/** Says for a few seconds that something was done. @param {string} text */
export function toast(text) {
  const element = h("p", {}, text);
  document.querySelector("#toasts").replaceChildren(element);
  setTimeout(() => element.remove(), 5000);
}
