// One consumer group: its lag, its members, and resetting its offsets.

import { get, own, send } from "../api.js";
import { poll } from "../poll.js";
import { address, fill, h } from "../ui/dom.js";
import { dialog, field, fields, input, numberIn, onlyFor, plannedDialog, select, whole } from "../ui/form.js";
import { ABSENT, count, plural, sentence } from "../ui/format.js";
import { names, numbers, Table } from "../ui/table.js";
import { button, card, heading, notice, stats } from "../ui/widgets.js";
import { stateName, stateTone } from "./groups.js";
import { PARTITION } from "./health.js";

const TARGETS = {
  earliest: "The oldest record",
  latest: "The end",
  time: "A time",
  offset: "An offset",
  shift: "A shift from where it is",
};
const CHANGE_COLUMNS = [
  ...PARTITION.columns,
  numbers("Offset now", (change) => change.old_offset),
  numbers("New offset", (change) => change.new_offset),
];

function reset({ group, partitions }) {
  const known = [...new Set(partitions.map(({ topic }) => topic))];
  const topic = select([["", "All of the group's"], ...known.map((name) => [name, name])]);
  const target = select(TARGETS);
  const moment = input({ type: "datetime-local", step: 1, required: true });
  const [offset, shift] = [whole(0, { required: true }), whole(null, { required: true })];
  const plan = async () => {
    const targets = {
      time: { time_ms: new Date(moment.value).getTime() },
      offset: { offset: numberIn(offset) },
      shift: { shift_by: numberIn(shift) },
    };
    const body = {
      to: targets[target.value] ?? target.value,
      topics: topic.value ? [{ topic: topic.value }] : undefined,
    };
    const post = (dry_run) => send("POST", own("groups", group, "reset"), { ...body, dry_run });
    const { partitions, warnings, members } = await post(true);
    const table = new Table({ label: "changes", columns: CHANGE_COLUMNS, key: PARTITION.key, pageRows: 6 });
    table.show(partitions);
    const busy = members > 0 && `The group has ${plural(members, "member")}. Stop its consumers first.`;
    const cautions = [busy, ...warnings.slice(0, 3)].map((text) => text && notice("warn", sentence(text)));
    const act = async () => `Reset ${plural((await post(false)).partitions.length, "partition")}.`;
    return { shown: [h("div.card", {}, table.element), cautions], act: busy ? undefined : act };
  };
  plannedDialog(
    { title: `Reset the offsets of ${group}`, action: "Reset", plan },
    fields(
      field("Topics", topic),
      field("Reset to", target),
      onlyFor(target, ["time"], field("Time", moment)),
      onlyFor(target, ["offset"], field("Offset", offset)),
      onlyFor(target, ["shift"], field("Shift by", shift, "-10 reads ten records again.")),
    ),
  );
}

function remove(group) {
  const act = async () => {
    await send("DELETE", own("groups", group));
    location.hash = address("groups");
    return `Deleted ${group}.`;
  };
  dialog(
    { title: `Delete ${group}?`, action: "Delete", isDangerous: true, act },
    h("p", {}, "The group's committed offsets are lost. The records stay."),
  );
}

const OFFSET_COLUMNS = [
  ...PARTITION.columns,
  numbers("Committed offset", (partition) => partition.committed_offset),
  numbers("End offset", (partition) => partition.end_offset),
  numbers("Lag", (partition) => partition.lag),
  names("Read by", (partition) => partition.client_id ?? ABSENT),
];
const MEMBER_COLUMNS = [
  names("Client", (member) => member.client_id),
  names("Member", (member) => member.member_id + (member.instance_id ? ` (${member.instance_id})` : "")),
  names("Host", (member) => member.host.replace(/^\//, "")),
  numbers("Partitions", (member) => member.partitions),
];

/** @param {AbortSignal} signal @param {string} group */
export function groupPage(signal, group) {
  let details;
  const summary = h("section.reserved");
  const offsets = new Table({ label: "offsets", columns: OFFSET_COLUMNS, key: PARTITION.key, sorted: true });
  const members = new Table({
    label: "members",
    columns: MEMBER_COLUMNS,
    key: (member) => member.member_id,
    empty: "No consumer is in the group now.",
    sorted: true,
  });
  const resetButton = Object.assign(
    button("Reset offsets", () => reset(details), "primary"),
    { disabled: true },
  );
  const load = async () => {
    details = await get(own("groups", group), signal);
    resetButton.disabled = false;
    const { state, type, assignor, coordinator, lag, partitions } = details;
    const clients = new Map(details.members.map((member) => [member.member_id, member.client_id]));
    offsets.show(partitions.map((each) => ({ ...each, client_id: clients.get(each.member_id) })));
    members.show(details.members);
    const figures = stats(
      ["Lag", count(lag), "Records yet to read"],
      ["State", stateName(state), `Protocol: ${type.toLowerCase()}`, stateTone(state)],
      ["Members", count(clients.size), assignor && `Assignor: ${assignor}`],
      ["Coordinator", `Broker ${coordinator}`],
    );
    fill(summary, figures);
  };
  return [
    heading(
      group,
      "Consumer group",
      button("Delete", () => remove(group), "bad"),
      resetButton,
    ),
    poll(signal, 2000, load),
    summary,
    card("Offsets", null, offsets.element),
    card("Members", null, members.element),
  ];
}
