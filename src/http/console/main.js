// The frame around the pages: navigation, the login, the theme, and noticing that the broker is gone.

import { get, own, session } from "./api.js";
import { aclsPage } from "./pages/acls.js";
import { brokersPage } from "./pages/brokers.js";
import { groupPage } from "./pages/group.js";
import { groupsPage } from "./pages/groups.js";
import { overviewPage } from "./pages/overview.js";
import { signInPage } from "./pages/sign-in.js";
import { topicPage } from "./pages/topic.js";
import { topicsPage } from "./pages/topics.js";
import { usersPage } from "./pages/users.js";
import { poll, refresh } from "./poll.js";
import { address, fill, h, visible } from "./ui/dom.js";
import { button, facts, heading, icon } from "./ui/widgets.js";

/** A page takes a signal that aborts when it is left. `one` shows a single thing, and takes the rest of the address. */
const SECTIONS = [
  { name: "overview", title: "Overview", all: overviewPage },
  { name: "topics", title: "Topics", all: topicsPage, one: topicPage },
  { name: "groups", title: "Consumer groups", all: groupsPage, one: groupPage },
  { name: "brokers", title: "Brokers", all: brokersPage },
  { name: "users", title: "Users", all: usersPage },
  { name: "acls", title: "ACLs", all: aclsPage },
];
const QUIET_MS = 2000;
const PATIENCE_MS = 4000;

const find = (/** @type {string} */ selector) => document.querySelector(selector);
let leaving = new AbortController();

/** @param {(signal: AbortSignal) => import("./ui/dom.js").Content} page */
function show(page) {
  leaving.abort();
  leaving = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const wasOnTab = document.activeElement.closest(".tabs");
  find("main").replaceChildren(h("div.stack", {}, page(leaving.signal)));
  document.title = visible(`${find("h1").textContent} · corelog`);
  const tab = wasOnTab && find(".tabs [aria-current]");
  (tab ?? find("main [autofocus]") ?? find("h1")).focus({ preventScroll: true });
  scrollTo(0, 0);
}

function addressParts() {
  try {
    return location.hash.slice(2).split("/").map(decodeURIComponent);
  } catch {
    return [location.hash];
  }
}

function route() {
  if (!session.who) return;
  const [name, ...rest] = addressParts();
  const section = SECTIONS.find((each) => each.name === (name || "overview"));
  const entry = (each) =>
    h(
      "a",
      { href: address(each.name), "aria-current": each === section && "page" },
      icon(each.name),
      each.title,
    );
  fill(find("nav"), SECTIONS.map(entry));
  const page = rest[0] ? section?.one : section?.all;
  show((signal) => page?.(signal, ...rest) ?? heading("No such page", "Pick one from the menu."));
}

async function enter() {
  const who = await get(own("whoami"));
  const { principal, login, cluster_id, broker_id, version } = who;
  if (!cluster_id)
    throw new Error(`Node ${broker_id} is not a broker of a cluster yet, or is only a controller.`);
  session.who = who;
  const known = { "Connected to": `Broker ${broker_id}, version ${version}` };
  if (login) known["Signed in as"] = principal;
  fill(find("#session"), facts(known), session.authorization && button("Sign out", () => location.reload()));
  route();
}

/** @param {string} [reason] */
function askToSignIn(reason) {
  session.who = session.authorization = null;
  fill(find("nav"));
  fill(find("#session"));
  show(() => signInPage(enter, reason));
}

/** Asks only when the page's own requests have not been answered lately. */
async function checkOnBroker() {
  const banner = find("#gone");
  const isSilent = () => Date.now() - session.answeredAtMs > QUIET_MS;
  const probe = () => get("health/live", AbortSignal.timeout(PATIENCE_MS)).catch(() => null);
  const isGone = isSilent() && !(await probe()) && isSilent();
  if (!isGone && !banner.hidden) refresh();
  const since = new Date(session.answeredAtMs).toLocaleTimeString();
  const advice = ` This page shows what was known at ${since}, and goes on by itself when the broker is back.`;
  fill(banner, isGone && [h("b", {}, "The broker does not answer."), advice]);
  banner.hidden = !isGone;
}

function keepTheme() {
  const choice = find("#theme");
  choice.value = document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
  choice.addEventListener("change", () => {
    document.documentElement.dataset.theme = choice.value;
    localStorage.setItem("theme", choice.value);
  });
}

addEventListener("hashchange", route);
addEventListener("signout", () => askToSignIn("The broker no longer accepts this login."));
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  find("main [type=search]")?.focus();
});
poll(new AbortController().signal, 1000, checkOnBroker);
const firstContact = () =>
  enter().catch((error) => (error.status === 401 ? askToSignIn() : Promise.reject(error)));
show((signal) => [heading("Connecting…", ""), poll(signal, 1000, firstContact)]);
keepTheme();
