// Browsing, searching and following a topic's records.

import { get, own, withQuery } from "../api.js";
import { poll } from "../poll.js";
import { fill, h } from "../ui/dom.js";
import { dialog, input, numberIn, onlyFor, select, whole } from "../ui/form.js";
import { count, plural, sentence, time } from "../ui/format.js";
import { preview, viewer } from "../ui/payload.js";
import { actions, Table } from "../ui/table.js";
import { button, facts, notice, row, rowButton, soft } from "../ui/widgets.js";

const PAGE_RECORDS = 50;
const FOLLOWED_RECORDS = 500;
const MOST_HEADERS = 100;
const FOLLOWING = "Following, newest first.";

/** @param {?{encoding: string, data: string}} content @returns {?Uint8Array} */
function bytesOf(content) {
  if (!content) return null;
  if (content.encoding === "utf8") return new TextEncoder().encode(content.data);
  return Uint8Array.from(atob(content.data), (letter) => letter.charCodeAt(0));
}

async function inspect(route, listed) {
  const { partition, offset } = listed;
  const fetchWhole = () => get(withQuery(route, { partition, offset, limit: 1 })).catch(() => null);
  const again = listed.truncated && (await fetchWhole())?.records[0];
  const { timestamp_ms, key, value, headers } = again?.offset === offset ? again : listed;
  const view = (title, content) => viewer(title, bytesOf(content), content?.size_bytes);
  dialog(
    { title: `Record ${offset} of partition ${partition}`, isWide: true },
    facts({ Time: time(timestamp_ms), Headers: count(headers.length) }),
    view("Key", key),
    view("Value", value),
    headers.slice(0, MOST_HEADERS).map((header) => view(`Header ${header.key}`, header.value)),
  );
}

function columns(route) {
  const open = (record) =>
    rowButton("View", `record ${record.partition}:${record.offset}`, () => inspect(route, record));
  return [
    { title: "Time", show: (record) => soft(time(record.timestamp_ms)) },
    { title: "Partition", show: (record) => record.partition, style: "number" },
    { title: "Offset", show: (record) => count(record.offset), style: "number" },
    { title: "Key", show: (record) => preview(bytesOf(record.key)), style: "short" },
    { title: "Value", show: (record) => preview(bytesOf(record.value)), style: "clip" },
    actions(open),
  ];
}

/** What a reply holds, and what it leaves out. */
function describe({ records, scanned, cut_short, at_end, unavailable }, { from, search }) {
  const found = search
    ? `Found ${count(records.length)} in ${plural(scanned, "record")}`
    : plural(records.length, "record");
  return [
    from === "newest" ? `${found}, newest first.` : `${found}, oldest first.`,
    cut_short && (from === "newest" ? " Older records were not searched." : " The search paused here."),
    from !== "newest" && at_end && " This is the end.",
    unavailable.length > 0 && ` Left out for want of a leader: partition ${unavailable.join(", ")}.`,
  ];
}

/** @param {AbortSignal} signal @param {string} topic */
export function recordsTab(signal, topic) {
  const route = own("topics", topic, "records");
  const key = ({ partition, offset }) => `${partition}:${offset}`;
  const table = new Table({ label: "records", columns: columns(route), key, empty: "No records to show." });
  const [failure, status] = [h("div"), h("p.status", { role: "status" })];
  let reading = new AbortController();
  let shown = { query: {}, cursor: null };
  let partitionCount = 1;

  const starts = { newest: "Newest", start: "From the start", offset: "From an offset", time: "From a time" };
  const start = select(starts, { "aria-label": "Start" });
  const offset = whole(0, { required: true, placeholder: "Offset", "aria-label": "Offset" });
  const moment = input({ type: "datetime-local", step: 1, required: true, "aria-label": "Time" });
  const partition = whole(0, { placeholder: "All partitions", "aria-label": "Partition" });
  const search = input({
    type: "search",
    placeholder: "Text to search for",
    "aria-label": "Search",
  });

  /** Ends the read under way, and gives the signal for the next. */
  const restart = (isFollowing) => {
    reading.abort();
    reading = new AbortController();
    follow.ariaPressed = isFollowing;
    failure.replaceChildren();
    return AbortSignal.any([signal, reading.signal]);
  };
  const read = (query, stop) => get(withQuery(route, { limit: PAGE_RECORDS, ...query }), stop);
  const narrowing = () => ({ partition: numberIn(partition), search: search.value });

  const browse = async (query) => {
    const stop = restart(false);
    fill(status, "Reading…");
    try {
      const reply = await read(query, stop);
      shown = { query, cursor: reply.cursor };
      table.show(query.from === "newest" ? reply.records.toReversed() : reply.records);
      fill(status, describe(reply, query));
      onward.hidden = query.from === "newest" || reply.at_end;
      if (query.cursor) status.scrollIntoView({ block: "center" });
    } catch (error) {
      if (stop.aborted) return;
      fill(failure, notice("bad", sentence(error.message)));
      fill(status);
      table.show([]);
      onward.hidden = true;
    }
  };
  const browseAsChosen = () => {
    const chosen = { offset: { offset: offset.value }, time: { time: new Date(moment.value).toJSON() } };
    browse({ ...narrowing(), ...(chosen[start.value] ?? { from: start.value }) });
  };

  const startFollowing = () => {
    const [stop, filter] = [restart(true), narrowing()];
    let records = [];
    let cursor = null;
    const load = async () => {
      const reply = await read(
        { ...filter, ...(cursor ? { cursor, wait_ms: 2000 } : { from: "newest" }) },
        stop,
      );
      // Rather than fall ever further behind a busy topic, the next read skips to its end.
      const isBehind = cursor && !reply.at_end && reply.records.length === PAGE_RECORDS;
      records = [...reply.records.toReversed(), ...(cursor ? records : [])].slice(0, FOLLOWED_RECORDS);
      if (cursor && !isBehind) fill(status, FOLLOWING);
      if (isBehind) fill(status, FOLLOWING, " Records come too fast to show them all.");
      cursor = isBehind ? null : reply.cursor;
      table.show(records);
    };
    start.value = "newest";
    start.dispatchEvent(new Event("change"));
    onward.hidden = true;
    fill(status, FOLLOWING);
    failure.append(poll(stop, 400, load));
  };
  const isFollowing = () => follow.ariaPressed === "true";
  const follow = button("Follow live", () => {
    if (!isFollowing()) return startFollowing();
    restart(false);
    fill(status, "Paused.");
  });
  const readOn = () =>
    browse({ partition: shown.query.partition, search: shown.query.search, cursor: shown.cursor });
  const onward = h("div.pager", { hidden: true }, button("Read on", readOn, "small"));

  const submit = (event) => {
    event.preventDefault();
    if (isFollowing() && start.value === "newest") startFollowing();
    else browseAsChosen();
  };
  start.addEventListener("change", () => {
    // An offset means something in one partition only.
    if (start.value === "offset" && partitionCount > 1) partition.value ||= "0";
  });
  const controls = [
    start,
    onlyFor(start, ["offset"], offset),
    onlyFor(start, ["time"], moment),
    partition,
    search,
  ];
  const toolbar = h("form.row.spread.toolbar", { submit }, row(controls, h("button", {}, "Show")), follow);
  addEventListener("sent", () => isFollowing() || start.value !== "newest" || browseAsChosen(), { signal });
  browseAsChosen();
  return {
    content: [failure, h("div.card", {}, toolbar, status, table.element, onward)],
    update: ({ partitions }) => {
      partitionCount = partitions.length;
      partition.max = partitionCount - 1;
    },
  };
}
