import { get, own, withQuery } from "../api.js";
import { poll, refresh } from "../poll.js";
import { fill, h } from "../ui/dom.js";
import { input } from "../ui/form.js";
import { ABSENT, count, plural } from "../ui/format.js";
import { names, numbers, Table } from "../ui/table.js";
import { badge, button, heading, link, row, soft } from "../ui/widgets.js";

/** The broker works out each listed group's lag, so it does the paging and filtering too. */
const PAGE_GROUPS = 100;
const MOST_TOPICS = 3;

/** @param {?string} state */
export const stateName = (state) =>
  state?.replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`) ?? ABSENT;

/** @param {?string} state */
export const stateTone = (state) => ({ Stable: "good", Empty: "", Dead: "" })[state ?? "Dead"] ?? "warn";

function topicsOf({ topics }) {
  const links = topics
    .slice(0, MOST_TOPICS)
    .map((topic, index) => [index > 0 && ", ", link("topics", topic)]);
  return [links, topics.length > MOST_TOPICS && soft(` and ${topics.length - MOST_TOPICS} more`)];
}

const COLUMNS = [
  names(
    "Name",
    ({ group }) => group,
    ({ group }) => link("groups", group),
  ),
  {
    title: "State",
    show: ({ state }) => badge(stateName(state), stateTone(state)),
    sort: ({ state }) => state ?? "",
  },
  { title: "Topics", show: topicsOf, style: "wrap" },
  numbers("Members", (group) => group.members),
  numbers("Lag", (group) => group.lag),
];

/** @param {AbortSignal} signal */
export function groupsPage(signal) {
  /** The name after which each page so far begins. */
  let starts = [undefined];
  let next;
  const turn = (to) => {
    starts = to;
    next = undefined;
    refresh();
  };
  const name = "Filter groups";
  const search = input({
    type: "search",
    placeholder: name,
    "aria-label": name,
    input: () => turn([undefined]),
  });
  const back = button("Previous", () => starts.length > 1 && turn(starts.slice(0, -1)), "small");
  const forward = button("Next", () => next != null && turn([...starts, next]), "small");
  const [summary, range] = [h("span", {}, "Loading…"), h("span")];
  const pager = h("div.row.spread.pager", { hidden: true }, range, row(back, forward));
  const table = new Table({
    label: "groups",
    columns: COLUMNS,
    key: ({ group }) => group,
    empty: "No groups to show. A group appears when a consumer joins it or commits an offset.",
    pageRows: PAGE_GROUPS,
    sorted: true,
  });
  const load = async () => {
    const asked = starts;
    const query = { search: search.value, after: starts.at(-1), limit: PAGE_GROUPS };
    const reply = await get(withQuery(own("groups"), query), signal);
    if (asked !== starts) return;
    next = reply.next;
    table.show(reply.groups);
    fill(
      summary,
      `${plural(reply.total, "group")}. Lag is the number of records that a group has yet to read.`,
    );
    fill(range, `Page ${count(starts.length)} of ${count(Math.ceil(reply.total / PAGE_GROUPS))}`);
    back.ariaDisabled = starts.length === 1;
    forward.ariaDisabled = next == null;
    pager.hidden = starts.length === 1 && next == null;
  };
  return [
    heading("Consumer groups", summary),
    poll(signal, 3000, load),
    h("div.card", {}, h("div.toolbar", {}, search), table.element, pager),
  ];
}
