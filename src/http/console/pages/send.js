// The dialog that sends one record.

import { send, toBase64, v3 } from "../api.js";
import { h } from "../ui/dom.js";
import { dialog, field, fields, input, numberIn, onlyFor, pairs, select, whole } from "../ui/form.js";

/** Each form of a value gives its bytes, or a text that stands for its UTF-8. */
const ENCODERS = {
  text: (text) => text,
  json: (text) => {
    try {
      JSON.parse(text);
    } catch (error) {
      throw new Error(`The value is not JSON: ${error.message}`);
    }
    return text;
  },
  hex: (text) => {
    const digits = text.replace(/\s/g, "");
    if (/[^\da-f]/i.test(digits) || digits.length % 2)
      throw new Error("The value is not pairs of hex digits.");
    return Uint8Array.from(digits.match(/../g) ?? [], (pair) => Number.parseInt(pair, 16));
  },
};

const binary = (/** @type {string | Uint8Array} */ content) => ({ type: "BINARY", data: toBase64(content) });

/** @param {{topic: string, partitions: unknown[]}} details */
export function sendRecord({ topic, partitions }) {
  const key = input({ placeholder: "None" });
  const partition = whole(0, { max: partitions.length - 1, placeholder: "Automatic" });
  const kind = select({ text: "Text", json: "JSON", hex: "Hex", null: "Null (a tombstone)" });
  const value = h("textarea", { rows: 7, spellcheck: "false" });
  const headers = h("textarea", { rows: 2, spellcheck: "false" });
  const act = async () => {
    const { partition_id, offset } = await send("POST", v3("topics", topic, "records"), {
      partition_id: numberIn(partition),
      key: key.value ? binary(key.value) : undefined,
      value: kind.value === "null" ? undefined : binary(ENCODERS[kind.value](value.value)),
      headers: pairs(headers.value).map(({ name, value }) => ({ name, value: toBase64(value) })),
    });
    dispatchEvent(new Event("sent"));
    return `Sent to partition ${partition_id}, at offset ${offset}.`;
  };
  dialog(
    { title: `Send a record to ${topic}`, action: "Send", isWide: true, act },
    fields(field("Key", key), field("Partition", partition), field("Format of the value", kind)),
    onlyFor(kind, Object.keys(ENCODERS), field("Value", value)),
    field("Headers", headers, "Optional. One name=value on each line."),
  );
}
