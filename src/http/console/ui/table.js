// A table that filters, sorts and shows a page at a time, so that it holds any number of rows.

import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { button, row } from "./widgets.js";

/** @import { Content } from "./dom.js" */
/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(item: any) => Content} show
 * @property {(item: any) => ?(string | number)} [sort]
 * @property {"number" | "wrap" | "clip" | "short"} [style]
 */

const collator = new Intl.Collator("en", { numeric: true });

/** A column of sortable numbers. @param {string} title @param {(item: any) => ?number} value @returns {Column} */
export const numbers = (title, value, format = count) => ({
  title,
  show: (item) => format(value(item)),
  sort: value,
  style: "number",
});

/** A column of sortable names. @param {string} title @param {(item: any) => string} value @returns {Column} */
export const names = (title, value, show = value) => ({ title, show, sort: value, style: "wrap" });

/** The last column, for buttons. @param {(item: any) => Content} show @returns {Column} */
export const actions = (show) => ({ title: "", show: (item) => row(show(item)), style: "number" });

export class Table {
  /** @type {?any[]} */
  #items = null;
  /** The rows on the page, by key. They are kept across updates, so that the focus stays where it is. */
  #rows = new Map();
  #page = 0;
  #order = null;
  #body = h("tbody");
  #empty = h("p.empty");
  #range = h("span");
  #previous = button("Previous", () => this.#turnTo(this.#page - 1), "small");
  #next = button("Next", () => this.#turnTo(this.#page + 1), "small");
  #pager = h("div.row.spread.pager", {}, this.#range, row(this.#previous, this.#next));

  /**
   * @param {object} options
   * @param {string} options.label what the rows are, in the plural
   * @param {Column[]} options.columns
   * @param {(item: any) => string | number} options.key tells rows apart
   * @param {string} [options.empty] stands in for no rows
   * @param {(item: any) => string} [options.filter] the text that the filter box searches
   * @param {Content} [options.tools] goes beside the filter box
   * @param {boolean} [options.sorted] starts sorted by the first column
   * @param {number} [options.pageRows]
   */
  constructor(options) {
    this.options = { pageRows: 50, empty: `No ${options.label}.`, ...options };
    const { label, columns, filter, tools, sorted } = options;
    const name = `Filter ${label}`;
    const input = () => this.#turnTo(0);
    this.search = h("input", { type: "search", placeholder: name, "aria-label": name, input });
    this.headers = columns.map(({ title, sort, style }, index) => {
      const content = sort ? button(title, () => this.#sortBy(index)) : title;
      return h(style === "number" ? "th.number" : "th", { "aria-label": !title && "Actions" }, content);
    });
    this.table = h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, this.headers)), this.#body);
    const toolbar = filter && h("div.row.spread.toolbar", {}, this.search, tools);
    this.element = h("div", {}, toolbar, h("div.scroll", {}, this.table), this.#empty, this.#pager);
    if (sorted) this.#sortBy(0);
    this.#draw();
  }

  /** @param {any[]} items */
  show(items) {
    this.#items = [...items];
    this.#sort();
    this.#draw();
  }

  #sortBy(index) {
    const isLargestFirst = this.#order && this.options.columns[index].style === "number";
    const isDescending = this.#order?.index === index ? !this.#order.isDescending : isLargestFirst;
    this.#order = { index, isDescending };
    for (const header of this.headers) header.removeAttribute("aria-sort");
    this.headers[index].setAttribute("aria-sort", isDescending ? "descending" : "ascending");
    this.#sort();
    this.#turnTo(0);
  }

  #sort() {
    if (!this.#order) return;
    const value = this.options.columns[this.#order.index].sort;
    const sign = this.#order.isDescending ? -1 : 1;
    const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : (a ?? -1) - (b ?? -1));
    this.#items?.sort((a, b) => sign * compare(value(a), value(b)));
  }

  #turnTo(page) {
    this.#page = page;
    this.#draw();
  }

  #draw() {
    const { label, key, filter, empty, pageRows } = this.options;
    const wanted = this.search.value.trim().toLowerCase();
    const items = (this.#items ?? []).filter(
      (item) => !wanted || filter(item).toLowerCase().includes(wanted),
    );
    const lastPage = Math.max(Math.ceil(items.length / pageRows) - 1, 0);
    this.#page = Math.min(Math.max(this.#page, 0), lastPage);
    const first = this.#page * pageRows;
    const shown = items.slice(first, first + pageRows);

    const rows = new Map(shown.map((item) => [key(item), this.#row(item)]));
    for (const [id, old] of this.#rows) if (!rows.has(id)) old.remove();
    this.#rows = rows;
    [...rows.values()].forEach((element, index) => {
      const there = this.#body.children[index] ?? null;
      if (there !== element) this.#body.insertBefore(element, there);
    });

    this.table.hidden = shown.length === 0;
    this.#empty.hidden = shown.length > 0;
    fill(this.#empty, !this.#items ? "Loading…" : wanted ? `No ${label} match the filter.` : empty);
    this.#pager.hidden = lastPage === 0;
    fill(this.#range, `${count(first + 1)} to ${count(first + shown.length)} of ${count(items.length)}`);
    // A disabled button would lose the focus.
    this.#previous.ariaDisabled = this.#page === 0;
    this.#next.ariaDisabled = this.#page === lastPage;
  }

  #row(item) {
    const { columns, key } = this.options;
    const cells = () => columns.map(({ style = "" }) => h(`td.${style}`));
    const element = this.#rows.get(key(item)) ?? h("tr", {}, cells());
    for (const [index, column] of columns.entries()) fill(element.cells[index], column.show(item));
    return element;
  }
}
