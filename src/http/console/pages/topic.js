// One topic: its figures and actions, above one of several tabs.

import { get, own, send, v3 } from "../api.js";
import { poll } from "../poll.js";
import { address, fill, h } from "../ui/dom.js";
import { dialog, field, input, numberIn, whole } from "../ui/form.js";
import { ABSENT, bytes, count, plural, sentence, sum, time } from "../ui/format.js";
import { numbers, Table } from "../ui/table.js";
import { button, heading, notice, stats } from "../ui/widgets.js";
import { REPLICA_COLUMNS } from "./health.js";
import { planMoves } from "./moves.js";
import { recordsTab } from "./records.js";
import { sendRecord } from "./send.js";
import { settingsTab } from "./settings.js";

const NUMBER = { ...numbers("Partition", ({ partition }) => partition, String), style: "" };
const SIZE = numbers("Size", (partition) => partition.size_bytes, bytes);
const key = ({ partition }) => partition;

function grow({ topic, partitions }) {
  const total = whole(partitions.length + 1, { required: true, value: partitions.length + 1 });
  const act = async () => {
    await send("PATCH", v3("topics", topic), { partitions_count: numberIn(total) });
    return `${topic} has ${total.value} partitions now.`;
  };
  dialog(
    { title: `Add partitions to ${topic}`, action: "Add", act },
    field("Partitions in all", total, `It has ${count(partitions.length)} now.`),
    notice("warn", "Partitions cannot be removed again, and a key may go to another partition from now on."),
  );
}

function changeReplication({ topic, replication_factor }) {
  const factor = whole(1, { required: true, value: replication_factor });
  planMoves({
    title: `Change the replication of ${topic}`,
    route: own("topics", topic, "replication"),
    fields: field(
      "Replication factor",
      factor,
      `Each partition has ${plural(replication_factor, "replica")} now.`,
    ),
    body: () => ({ factor: numberIn(factor) }),
  });
}

function remove({ topic, partitions }) {
  const typed = input({ required: true });
  const act = async () => {
    if (typed.value !== topic) throw new Error(`That is not the topic's name, which is "${topic}".`);
    await send("DELETE", v3("topics", topic));
    location.hash = address("topics");
    return `Deleted ${topic}.`;
  };
  dialog(
    { title: `Delete ${topic}?`, action: "Delete", isDangerous: true, act },
    h("p", {}, `This deletes its ${plural(partitions.length, "partition")} and all their records, for good.`),
    field("Type the topic's name to confirm", typed),
  );
}

function partitionsTab() {
  const offsets = [
    numbers("First offset", (each) => each.start_offset),
    numbers("End offset", (each) => each.end_offset),
  ];
  const columns = [NUMBER, ...REPLICA_COLUMNS, ...offsets, SIZE];
  const table = new Table({ label: "partitions", columns, key, sorted: true });
  return { content: h("div.card", {}, table.element), update: ({ partitions }) => table.show(partitions) };
}

function retentionTab(signal, topic) {
  const why = ({ reason, trouble }) => [sentence(reason), trouble && notice("warn", sentence(trouble))];
  const columns = [
    NUMBER,
    { title: "Why its oldest data is still there", show: why, style: "wrap" },
    {
      title: "Due to go",
      show: (each) => time(each.expires_at_ms).slice(0, 16),
      sort: (each) => each.expires_at_ms,
    },
    numbers("Segments", (each) => each.segments),
    SIZE,
  ];
  const table = new Table({
    label: "partitions",
    columns,
    key,
    sorted: true,
    empty: "No partition has a leader.",
  });
  const load = async () => table.show((await get(own("topics", topic, "retention"), signal)).partitions);
  return { content: [poll(signal, 5000, load), h("div.card", {}, table.element)] };
}

/** Each tab gives its content, and may ask for every new description of the topic. */
const TABS = {
  records: recordsTab,
  partitions: partitionsTab,
  settings: settingsTab,
  retention: retentionTab,
};

function figures({ partitions, replication_factor }) {
  const total = (value) =>
    partitions.some((each) => value(each) != null) ? sum(partitions.map(value)) : null;
  const atRisk = partitions.filter(({ risk }) => risk).length;
  const moving = partitions.filter(({ adding, removing }) => adding.length + removing.length > 0).length;
  const copies = moving
    ? `${plural(moving, "partition")} moving`
    : `Writes need ${partitions[0]?.min_isr ?? ABSENT} in sync`;
  const offsets = total((each) => (each.end_offset == null ? null : each.end_offset - each.start_offset));
  return stats(
    [
      "Partitions",
      count(partitions.length),
      atRisk ? `${count(atRisk)} at risk` : "All healthy",
      atRisk ? "warn" : "",
    ],
    ["Replication factor", count(replication_factor), copies],
    ["Records", count(offsets), "At most, going by offsets"],
    ["Size", bytes(total((each) => each.size_bytes)), "Before replication"],
  );
}

/** @param {AbortSignal} signal @param {string} topic @param {string} [tabName] */
export function topicPage(signal, topic, tabName = "records") {
  if (!Object.hasOwn(TABS, tabName)) return null;
  let details;
  const action = (label, open, classes) =>
    Object.assign(
      button(label, () => open(details), classes),
      { disabled: true },
    );
  const buttons = [
    action("Add partitions", grow),
    action("Change replication", changeReplication),
    action("Delete", remove, "bad"),
    action("Send record", sendRecord, "primary"),
  ];
  const summary = h("section.reserved");
  const tab = TABS[tabName](signal, topic);
  const load = async () => {
    details = await get(own("topics", topic), signal);
    for (const each of buttons) each.disabled = false;
    fill(summary, figures(details));
    tab.update?.(details);
  };
  const tabLink = (name) => {
    const attributes = { href: address("topics", topic, name), "aria-current": name === tabName && "page" };
    return h("a", attributes, name[0].toUpperCase() + name.slice(1));
  };
  return [
    heading(topic, "Topic", buttons),
    poll(signal, 2000, load),
    summary,
    h("nav.tabs", { "aria-label": "Topic" }, Object.keys(TABS).map(tabLink)),
    tab.content,
  ];
}
