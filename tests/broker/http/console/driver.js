// Runs the steps that the test names on standard input, and answers each with a JSON list of what went wrong.
// With CORELOG_SCREENSHOTS set to a directory, it saves each page that a step looks at, in light and dark.

const path = require("node:path");
const readline = require("node:readline");
const { launch } = require("../../../common/chromium.js");

const PATIENCE_MS = 60_000;

// Runs in the page.
function inspect() {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const root = document.documentElement;
  const isNameless = (control) => !control.labels.length && !control.ariaLabel;
  return [
    ...all(":is(main, dialog, #toasts) :is(img, script, i)").map(({ tagName }) => `text became a ${tagName}`),
    ...all("input, select, textarea")
      .filter(isNameless)
      .map(({ outerHTML }) => `${outerHTML} has no label`),
    ...(document.body.textContent.match(/.{0,40}(undefined|NaN|\[object|\u202e)/g) ?? []),
    ...(root.scrollWidth > root.clientWidth ? ["the page scrolls sideways"] : []),
  ];
}

/** What the steps do to a page. Each waits until it can. */
class Person {
  problems = [];

  /** @param {import("playwright-core").Page} page */
  constructor(page) {
    this.page = page;
    page.setDefaultTimeout(PATIENCE_MS);
    page.on("pageerror", (error) => this.problems.push(error.stack));
    page.on("dialog", (dialog) => this.problems.push(`a script opened "${dialog.message()}"`));
    // A breach of the content security policy is reported here, and so is each refusal that a step asks for.
    page.on("console", (message) => {
      const isRefusal =
        /^Failed to load resource/.test(message.text()) && !message.location().url.includes("/console/");
      if (message.type() === "error" && !isRefusal) this.problems.push(message.text());
    });
  }

  /** The open dialog, or else the page. */
  get front() {
    return this.page.locator("dialog[open], body:not(:has(dialog[open]))");
  }

  /** @param {string} name */
  press(name) {
    return this.front.getByRole("button", { name, exact: true }).click();
  }

  /** Presses a dialog's button, and waits for it to close. @param {string} name */
  async confirm(name) {
    await this.press(name);
    await this.page.locator("dialog").waitFor({ state: "detached" });
  }

  /** @param {...string} names of links, in turn */
  async go(...names) {
    for (const name of names) await this.page.getByRole("link", { name, exact: true }).first().click();
  }

  /** @param {Record<string, string | {label: string}>} values by label: a text to type, or an option */
  async enter(values) {
    for (const [label, value] of Object.entries(values)) {
      const control = this.front.getByLabel(label, { exact: true });
      await (typeof value === "string" ? control.fill(value) : control.selectOption(value));
    }
  }

  /** Waits for one element with all of the texts. @param {string} selector @param {...(string | RegExp)} texts */
  see(selector, ...texts) {
    const found = texts.reduce((each, hasText) => each.filter({ hasText }), this.page.locator(selector));
    return found.filter({ visible: true }).first().waitFor();
  }

  /** Checks the page as it is now. @param {string} name of the screenshot */
  async look(name) {
    this.problems.push(...(await this.page.evaluate(inspect)).map((problem) => `${name}: ${problem}`));
    const directory = process.env.CORELOG_SCREENSHOTS;
    for (const colorScheme of directory ? ["dark", "light"] : []) {
      await this.page.emulateMedia({ colorScheme });
      await this.page.screenshot({ path: path.join(directory, `${name}-${colorScheme}.png`) });
    }
  }
}

/** @param {Record<string, (person: Person, ...values: string[]) => Promise<void>>} steps */
exports.serve = async (steps) => {
  const browser = await launch();
  // The certificate is from the test's own authority.
  const page = await browser.newPage({ viewport: { width: 1360, height: 860 }, ignoreHTTPSErrors: true });
  const person = new Person(page);
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const { name, values } = JSON.parse(line);
    try {
      await steps[name](person, ...values);
    } catch (error) {
      person.problems.push(error.stack, `The page says:\n${await page.locator("body").innerText()}`);
    }
    console.log(JSON.stringify(person.problems.splice(0)));
  }
  await browser.close();
};
