// A topic's settings.

import { get, send, v3 } from "../api.js";
import { poll } from "../poll.js";
import { h } from "../ui/dom.js";
import { dialog, field, input } from "../ui/form.js";
import { bytes, seconds } from "../ui/format.js";
import { actions, names, Table } from "../ui/table.js";
import { badge, rowButton, soft } from "../ui/widgets.js";

const OWN = "DYNAMIC_TOPIC_CONFIG";
const INHERITED = {
  DYNAMIC_BROKER_CONFIG: "Broker",
  DYNAMIC_DEFAULT_BROKER_CONFIG: "Cluster",
  STATIC_BROKER_CONFIG: "Broker's file",
};

/** What a duration or a size comes to, going by the setting's name. */
function meaning({ name, value }) {
  const unit = name.match(/\.(ms|bytes)$/)?.[1];
  const number = Number(value);
  if (!unit) return null;
  if ((number === -1 && name.includes("retention")) || number > Number.MAX_SAFE_INTEGER) return "no limit";
  return number >= 1000 && (unit === "ms" ? seconds(number / 1000) : bytes(number));
}

function edit(topic, { name, value }) {
  const typed = input({ value });
  const act = async () => {
    await send("PUT", v3("topics", topic, "configs", name), { value: typed.value });
    return `Set ${name} to ${typed.value}.`;
  };
  dialog({ title: `Change a setting of ${topic}`, action: "Save", act }, field(name, typed));
  typed.select();
}

function unset(topic, { name }) {
  const act = async () => {
    await send("DELETE", v3("topics", topic, "configs", name));
    return `Unset ${name}.`;
  };
  dialog(
    { title: `Unset ${name}?`, action: "Unset", act },
    h("p", {}, `${topic} will take the brokers' value.`),
  );
}

/** @param {AbortSignal} signal @param {string} topic */
export function settingsTab(signal, topic) {
  // A row's buttons outlast a change of its value.
  let settings = [];
  const open = (show, name) => () =>
    show(
      topic,
      settings.find((setting) => setting.name === name),
    );
  const value = (setting) => [
    h("code", {}, setting.value),
    meaning(setting) && soft(` (${meaning(setting)})`),
  ];
  const source = ({ source }) =>
    source === OWN ? badge("This topic", "accent") : soft(INHERITED[source] ?? "Default");
  const buttons = ({ name, source, is_read_only }) => [
    source === OWN && rowButton("Unset", name, open(unset, name)),
    !is_read_only && rowButton("Edit", name, open(edit, name)),
  ];
  const table = new Table({
    label: "settings",
    columns: [
      names("Setting", ({ name }) => name),
      { title: "Value", show: value, style: "wrap" },
      { title: "Set by", show: source, sort: ({ source }) => (source === OWN ? "" : source) },
      actions(buttons),
    ],
    key: ({ name }) => name,
    filter: ({ name }) => name,
  });
  // The topic's own settings come first, but a row does not jump away when it is edited.
  let leading;
  const load = async () => {
    settings = (await get(v3("topics", topic, "configs"), signal)).data;
    leading ??= new Set(settings.filter(({ source }) => source === OWN).map(({ name }) => name));
    table.show(settings.toSorted((a, b) => leading.has(b.name) - leading.has(a.name)));
  };
  return { content: [poll(signal, 10_000, load), h("div.card", {}, table.element)] };
}
