// Fields, forms and dialogs.

import { refresh } from "../poll.js";
import { fill, h } from "./dom.js";
import { sentence } from "./format.js";
import { button, notice, toast } from "./widgets.js";

/** @import { Content } from "./dom.js" */

let fieldsMade = 0;

/** @param {Record<string, unknown>} [attributes] @returns {HTMLInputElement} */
export const input = (attributes) => h("input", { autocomplete: "off", spellcheck: "false", ...attributes });

/** An input for a whole number. @param {?number} min @param {Record<string, unknown>} [attributes] */
export const whole = (min, attributes) => input({ type: "number", min, ...attributes });

/** @param {Record<string, string> | [string, string][]} labels by value @returns {HTMLSelectElement} */
export function select(labels, attributes = {}) {
  const options = Array.isArray(labels) ? labels : Object.entries(labels);
  const option = ([value, label]) => h("option", { value }, label);
  return h("select", attributes, options.map(option));
}

/** @param {HTMLInputElement | HTMLSelectElement} control */
export const numberIn = (control) => (control.value === "" ? undefined : Number(control.value));

/** @param {string} label @param {HTMLElement} control @param {Content} [hint] */
export function field(label, control, hint) {
  control.id = `field-${fieldsMade++}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const below = hint && h("small", { id: `${control.id}-hint` }, hint);
  return h("div.field", {}, h("label", { for: control.id }, label), control, below);
}

/** Fields side by side. @param {...Content} content */
export const fields = (...content) => h("div.fields", {}, content);

/** @param {string} label @param {HTMLInputElement} box */
export const checkbox = (label, box) => h("label.check", {}, box, label);

/**
 * Shows a control only while `choice` has one of `values`. Hidden, it is disabled too, so that it is not validated.
 * @param {HTMLSelectElement} choice @param {string[]} values @param {HTMLElement} element the control or its field
 */
export function onlyFor(choice, values, element) {
  const control = element.querySelector("input, select, textarea") ?? element;
  const update = () => {
    element.hidden = control.disabled = !values.includes(choice.value);
  };
  choice.addEventListener("change", update);
  update();
  return element;
}

/** Lines of `name=value`. @param {string} text @returns {{name: string, value: string}[]} */
export function pairs(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return lines.map((line) => {
    const at = line.indexOf("=");
    if (at < 1) throw new Error(`"${line}" is not of the form name=value`);
    return { name: line.slice(0, at).trim(), value: line.slice(at + 1).trim() };
  });
}

/**
 * A form that submits once at a time, and shows why it failed.
 * @param {Content} content @param {Content} buttons @param {() => Promise<void>} act
 * @returns {HTMLFormElement}
 */
export function form(content, buttons, act) {
  const failure = h("div");
  const submit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(failure);
    await act().catch((error) => fill(failure, notice("bad", sentence(error.message))));
    element.ariaBusy = null;
  };
  const element = h("form.stack", { submit }, content, failure, h("footer.row", {}, buttons));
  return element;
}

/**
 * Opens a dialog. With `action` it has a button of that name, which calls `act`. If that returns a text, the dialog
 * closes, the text is shown and the page is refreshed. Otherwise it stays open.
 * @param {{title: string, action?: string, act?: () => Promise<string | void>, isDangerous?: boolean, isWide?: boolean}} options
 * @param {...Content} content
 * @returns {HTMLDialogElement}
 */
export function dialog({ title, action, act, isDangerous, isWide }, ...content) {
  const buttons = [
    button(action ? "Cancel" : "Close", () => element.close()),
    action && h(isDangerous ? "button.primary.bad" : "button.primary", {}, action),
  ];
  const body = form([h("h2", {}, title), content], buttons, async () => {
    const done = await act().catch((error) => {
      if (element.open) throw error;
      return `${title}: ${error.message}`;
    });
    if (!done) return;
    element.close();
    toast(done);
    refresh();
  });
  const close = () => element.remove();
  const element = h(isWide ? "dialog.wide" : "dialog", { "aria-label": title, close }, body);
  document.body.append(element);
  element.showModal();
  return element;
}

/**
 * A dialog in two steps. The first shows what would happen, and the second does it. An edit goes back to the first.
 * @param {object} options
 * @param {string} options.title
 * @param {string} options.action
 * @param {() => Promise<{shown: Content, act?: () => Promise<string>}>} options.plan has no `act` if nothing is to do
 * @param {...Content} content
 */
export function plannedDialog({ title, action, plan }, ...content) {
  const preview = h("div.stack");
  let planned;
  let edits = 0;
  const offer = (next) => {
    planned = next;
    preview.replaceChildren();
    fill(preview, next?.shown);
    fill(element.querySelector("button.primary"), next?.act ? action : "Preview");
  };
  const act = async () => {
    if (planned?.act) return planned.act();
    const asked = edits;
    const next = await plan();
    if (asked === edits) offer(next);
  };
  const element = dialog({ title, action: "Preview", act, isWide: true }, content, preview);
  element.addEventListener("input", (event) => {
    if (preview.contains(event.target)) return;
    edits++;
    offer(undefined);
  });
}
