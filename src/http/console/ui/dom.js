// Makes elements. Strings only ever become text nodes, so nothing that a client named or wrote is parsed.

/** @typedef {Node | string | number | false | null | undefined | Content[]} Content */

const SVG = new Set(["svg", "path"]);
// Controls other than tab and line feed, and the marks that reorder text.
const INVISIBLE = /(?![\t\n])[\p{Cc}\p{Bidi_Control}]/gu;

/** @param {string} text */
export function visible(text) {
  return text.replace(INVISIBLE, (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** @param {Content} content @returns {Node[]} */
function nodes(content) {
  const parts = [content].flat(Infinity).filter((part) => part || part === 0);
  return parts.map((part) => (part instanceof Node ? part : new Text(visible(String(part)))));
}

/**
 * `h("a.small", { href }, "text")`. A function among the attributes listens for the event that it is named after.
 * @param {string} selector a tag and its classes
 * @param {Record<string, unknown>} [attributes]
 * @param {...Content} content
 * @returns {any}
 */
export function h(selector, attributes = {}, ...content) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const name of classes.filter(Boolean)) element.classList.add(name);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  for (const node of nodes(content)) element.append(node);
  return element;
}

/**
 * Sets what an element holds. What has not changed stays, and so keeps the focus and the selection.
 * @param {Element} element
 * @param {...Content} content
 */
export function fill(element, ...content) {
  const fresh = nodes(content);
  const old = element.childNodes;
  if (fresh.length !== old.length || fresh.some((node, index) => !node.isEqualNode(old[index]))) {
    element.replaceChildren(...fresh);
  }
}

/** The address of a page: `address("topics", name)`. @param {...string} parts */
export function address(...parts) {
  return `#/${parts.map(encodeURIComponent).join("/")}`;
}
