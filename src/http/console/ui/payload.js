// A record's key, value or header as JSON, text or hex.

import { fill, h } from "./dom.js";
import { bytes as size } from "./format.js";
import { button, row, soft } from "./widgets.js";

const JSON_TOKEN = /"(?:[^"\\]|\\.)*"(?:\s*:)?|\[\s*\]|\{\s*\}|[[\]{},]|[^\s[\]{},"]+/g;
const DEEPEST_INDENT = 40;
const PREVIEW_LENGTH = 200;

/** @param {number} value */
const hex = (value, digits = 2) => value.toString(16).padStart(digits, "0");

/** @param {Uint8Array} bytes */
const hexes = (bytes) => Array.from(bytes, (byte) => hex(byte)).join(" ");

/** @param {Uint8Array} bytes @returns {?string} null unless they are UTF-8 */
function textOf(bytes) {
  try {
    // As a stream, so that a character that was cut in half is no error.
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, { stream: true });
    return text || bytes.length === 0 ? text : null;
  } catch {
    return null;
  }
}

/** @param {?string} text */
function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object" && /^\s*[[{]/.test(text);
  } catch {
    return false;
  }
}

/** Indents the text as it was written. Parsing and printing it would round large numbers. @param {string} text */
function indented(text) {
  let depth = 0;
  const newline = (step) => {
    depth += step;
    return `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  };
  return text.match(JSON_TOKEN).map((token) => {
    if (token === "{" || token === "[") return token + newline(1);
    if (token === "}" || token === "]") return newline(-1) + token;
    if (token === ",") return token + newline(0);
    if (token.endsWith(":")) return h("span.accent", {}, `${token} `);
    return h(token.startsWith('"') ? "span.good" : "span.warn", {}, token);
  });
}

/** @param {Uint8Array} bytes */
function dump(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += 16) {
    const line = bytes.subarray(at, at + 16);
    const letters = String.fromCharCode(...line).replace(/[^ -~]/g, ".");
    lines.push(`${hex(at, 6)}  ${hexes(line).padEnd(47)}  ${letters}`);
  }
  return lines.join("\n");
}

/** One line for a table. @param {?Uint8Array} bytes */
export function preview(bytes) {
  if (bytes === null) return soft("null");
  if (bytes.length === 0) return soft("empty");
  const start = bytes.subarray(0, PREVIEW_LENGTH);
  const text = textOf(start);
  return h("code", {}, text ?? [soft("hex "), hexes(start)], bytes.length > start.length && "…");
}

/**
 * The bytes under a title, in the form that suits them best, with buttons for the others.
 * @param {string} title @param {?Uint8Array} bytes @param {number} [fullLength] if the bytes are only the start
 */
export function viewer(title, bytes, fullLength = bytes?.length) {
  if (!bytes?.length) return h("div", {}, h("h3", {}, title), preview(bytes));
  const text = textOf(bytes);
  const forms = [
    isJson(text) && { name: "JSON", render: () => indented(text) },
    { name: "Text", render: () => text ?? new TextDecoder().decode(bytes) },
    { name: "Hex", render: () => dump(bytes) },
  ].filter(Boolean);
  const shown = h("pre", { tabindex: 0 });
  const buttons = forms.map((form) => button(form.name, () => choose(form), "small"));
  const choose = (chosen) => {
    for (const [index, form] of forms.entries()) buttons[index].ariaPressed = form === chosen;
    shown.classList.toggle("hex", chosen.name === "Hex");
    fill(shown, h("code", {}, chosen.render()));
  };
  choose(forms.at(text === null ? -1 : 0));
  const length =
    fullLength > bytes.length ? `the first ${size(bytes.length)} of ${size(fullLength)}` : size(fullLength);
  const top = h("div.row.spread", {}, h("h3", {}, `${title}, ${length}`), row(buttons));
  return h("div.field", { role: "group", "aria-label": title }, top, shown);
}
