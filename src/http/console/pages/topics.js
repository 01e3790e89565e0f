import { get, own, send, v3 } from "../api.js";
import { poll } from "../poll.js";
import { address, fill, h } from "../ui/dom.js";
import { checkbox, dialog, field, fields, input, numberIn, pairs, whole } from "../ui/form.js";
import { bytes, count, plural, sum } from "../ui/format.js";
import { names, numbers, Table } from "../ui/table.js";
import { badge, button, heading, link, row } from "../ui/widgets.js";

function create() {
  const name = input({ required: true });
  const partitions = whole(1, { placeholder: "Broker's default" });
  const factor = whole(1, { placeholder: "Broker's default" });
  const settings = h("textarea", { rows: 3, placeholder: "retention.ms=86400000", spellcheck: "false" });
  const act = async () => {
    await send("POST", v3("topics"), {
      topic_name: name.value,
      partitions_count: numberIn(partitions),
      replication_factor: numberIn(factor),
      configs: pairs(settings.value),
    });
    location.hash = address("topics", name.value);
    return `Created ${name.value}.`;
  };
  dialog(
    { title: "Create a topic", action: "Create", act },
    field("Name", name, "Letters, digits, dots, underscores and hyphens."),
    fields(field("Partitions", partitions), field("Replication factor", factor)),
    field("Settings", settings, "Optional. One name=value on each line."),
  );
}

function state({ offline, under_replicated, moving }) {
  return row(
    offline > 0 && badge(`${count(offline)} without a leader`, "bad"),
    under_replicated > 0 && badge(`${count(under_replicated)} under-replicated`, "warn"),
    offline + under_replicated === 0 && badge("Healthy", "good"),
    moving > 0 && badge(`${count(moving)} moving`, "accent"),
  );
}

const COLUMNS = [
  names(
    "Name",
    ({ topic }) => topic,
    ({ topic, internal }) => [link("topics", topic), internal && [" ", badge("Internal")]],
  ),
  { title: "State", show: state, sort: (topic) => -(topic.offline * 1e6 + topic.under_replicated) },
  numbers("Partitions", (topic) => topic.partitions),
  numbers("Replication factor", (topic) => topic.replication_factor),
  numbers("Size", (topic) => topic.size_bytes, bytes),
];

/** @param {AbortSignal} signal */
export function topicsPage(signal) {
  let topics = [];
  const summary = h("span", {}, "Loading…");
  const draw = () => {
    const shown = topics.filter((topic) => withInternal.checked || !topic.internal);
    const total = (name) => sum(shown.map((topic) => topic[name]));
    const size = total("size_bytes") > 0 && `, ${bytes(total("size_bytes"))} before replication`;
    fill(summary, `${plural(shown.length, "topic")}, ${plural(total("partitions"), "partition")}`, size);
    table.show(shown);
  };
  const withInternal = input({ type: "checkbox", change: draw });
  const table = new Table({
    label: "topics",
    columns: COLUMNS,
    key: ({ topic }) => topic,
    filter: ({ topic }) => topic,
    tools: checkbox("Show internal topics", withInternal),
    empty: "There are no topics yet. Create one to start sending records.",
    sorted: true,
  });
  const load = async () => {
    ({ topics } = await get(own("topics"), signal));
    draw();
  };
  return [
    heading("Topics", summary, button("Create topic", create, "primary")),
    poll(signal, 5000, load),
    h("div.card", {}, table.element),
  ];
}
