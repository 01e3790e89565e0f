// Opens each page or SVG file in Chromium, and prints as JSON its headings, its charts' texts and what is
// wrong.

const { pathToFileURL } = require("node:url");
const { launch } = require("../common/chromium.js");

const WIDTHS = [340, 760, 1280];

// Runs in the page.
function inspect() {
  const problems = [];
  const root = document.documentElement;
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const brightness = (colour) => {
    const [red, green, blue] = colour.match(/[\d.]+/g).map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  for (const element of all("script, img, a, iframe, foreignObject, parsererror, [onerror]")) {
    problems.push(`there is a <${element.tagName}>`);
  }
  for (const details of all("details")) details.open = true;
  if (document.body && root.scrollWidth > root.clientWidth) problems.push("the page scrolls sideways");

  const charts = {};
  for (const svg of all("svg[role=img]")) {
    const frame = svg.getBoundingClientRect();
    const backdrop = getComputedStyle(svg.closest("figure") ?? svg.querySelector(".paper"));
    const paper = brightness(document.body ? backdrop.backgroundColor : backdrop.color);
    if (paper < 0.5 !== matchMedia("(prefers-color-scheme: dark)").matches)
      problems.push(`${svg.id} ignores the theme`);
    const contrast = (element) => {
      const ratio = brightness(getComputedStyle(element).color) / paper;
      return Math.max(ratio, 1 / ratio);
    };
    const texts = all("text", svg).map((text) => ({ text, box: text.getBoundingClientRect() }));
    texts.forEach(({ text, box }, index) => {
      const complain = (what) => problems.push(`${svg.id}: "${text.textContent}" ${what}`);
      const covers = ({ box: other }) =>
        Math.min(box.right, other.right) - Math.max(box.left, other.left) > 1 &&
        Math.min(box.bottom, other.bottom) - Math.max(box.top, other.top) > box.height / 4;
      if (box.left < frame.left || box.right > frame.right || box.bottom > frame.bottom)
        complain("is cut off");
      if (texts.slice(0, index).some(covers)) complain("covers other text");
      if (box.height < 10) complain("is too small");
      if (contrast(text) < 4.5) complain("is too faint");
    });
    const shapes = all("g[class^=s]:not(.soft) > :is(path, rect)", svg);
    if (shapes.some((shape) => contrast(shape) < 3)) problems.push(`${svg.id} has a faint series`);
    if (/NaN|inf/.test(shapes.map((shape) => shape.outerHTML).join()))
      problems.push(`${svg.id} has no number`);
    const isInLegend = (shape) => shape.parentNode.firstChild.getAttribute("d")?.endsWith("h24");
    if (shapes.every(isInLegend)) problems.push(`${svg.id} is empty`);
    charts[svg.id] = texts.map(({ text }) => text.textContent);
  }
  return { problems, charts, headings: all("h1, h2").map((heading) => heading.textContent) };
}

async function main(files) {
  const browser = await launch();
  const page = await browser.newPage({ offline: true });
  page.setDefaultTimeout(0);
  let url;
  let problems;
  page.on("request", (request) => request.url() === url || problems.push(`it fetches ${request.url()}`));
  page.on("console", (message) => problems.push(`the console says: ${message.text()}`));
  page.on("pageerror", (error) => problems.push(error.message));

  const seen = [];
  for (const file of files) {
    [url, problems] = [pathToFileURL(file).href, []];
    await page.goto(url);
    let found;
    for (const width of file.endsWith(".html") ? WIDTHS : WIDTHS.slice(-1)) {
      await page.setViewportSize({ width, height: 800 });
      for (const colorScheme of ["light", "dark"]) {
        await page.emulateMedia({ colorScheme });
        found = await page.evaluate(inspect);
        problems.push(...found.problems.map((problem) => `${width} px, ${colorScheme}: ${problem}`));
      }
    }
    seen.push({ ...found, path: file, problems });
  }
  await browser.close();
  console.log(JSON.stringify(seen));
}

main(process.argv.slice(2));
