// Moving replicas: the dialog that plans moves, and the card that shows those under way.

import { get, own, send, withQuery } from "../api.js";
import { poll } from "../poll.js";
import { fill, h } from "../ui/dom.js";
import { dialog, field, fields, input, plannedDialog } from "../ui/form.js";
import { byteRate, bytes, count, percent, plural, seconds, sentence } from "../ui/format.js";
import { actions, numbers, Table } from "../ui/table.js";
import { button, card, facts, meter, notice, row, rowButton, soft } from "../ui/widgets.js";
import { PARTITION } from "./health.js";

/** A plan names a broker and maybe its shard. A move under way has only the broker's id. */
function places(replicas, withShards) {
  const place = ({ broker, shard }) => (withShards && shard != null ? `${broker} (shard ${shard})` : broker);
  return replicas.map((replica) => (typeof replica === "number" ? replica : place(replica))).join(", ");
}

const staysOnBrokers = ({ from, to }) => places(from) === places(to);
const ROUTE_COLUMNS = [
  ...PARTITION.columns,
  { title: "From brokers", show: (move) => places(move.from, staysOnBrokers(move)) },
  { title: "To brokers", show: (move) => places(move.to, staysOnBrokers(move)) },
];

function showPlan({ moves, elections, bytes_to_copy, seconds_at_throttle }) {
  const columns = [...ROUTE_COLUMNS, numbers("To copy", (move) => move.bytes_to_copy, bytes)];
  const table = new Table({ label: "planned moves", columns, key: PARTITION.key, pageRows: 6 });
  table.show(moves);
  const totals = { "Partitions to move": count(moves.length), "To copy": bytes(bytes_to_copy) };
  if (seconds_at_throttle >= 1) totals["Time at this rate"] = seconds(seconds_at_throttle);
  if (elections > 0) totals["Leaders to elect"] = count(elections);
  return [facts(totals), moves.length > 0 && h("div.card", {}, table.element)];
}

/**
 * @param {object} options
 * @param {string} options.title
 * @param {string} options.route takes `throttle` and `dry_run`, and answers with a plan
 * @param {string} [options.about]
 * @param {HTMLElement} [options.fields]
 * @param {() => object} [options.body] what those fields add to the request
 */
export function planMoves({ title, route, about, fields: more, body }) {
  const rate = input({ type: "number", min: 0, step: "any", value: 50, required: true });
  const plan = async () => {
    const request = { ...body?.(), throttle: Math.ceil(rate.value * 1e6) };
    const post = (dry_run) => send("POST", route, { ...request, dry_run });
    const planned = await post(true);
    const warnings = planned.warnings.slice(0, 3).map((text) => notice("warn", sentence(text)));
    if (planned.moves.length + planned.elections === 0) {
      return { shown: [notice("accent", "Nothing has to move."), warnings] };
    }
    const act = async () => {
      const { moves } = await post(false);
      if (moves.length === 0) return "Elected the preferred leaders.";
      return `Moving ${plural(moves.length, "partition")}. The Brokers page shows the progress.`;
    };
    return { shown: [showPlan(planned), warnings], act };
  };
  plannedDialog(
    { title, action: "Start", plan },
    about && h("p", {}, about),
    fields(more, field("Rate limit in MB/s", rate, "For each broker. 0 is no limit.")),
  );
}

/** @param {string} what @param {{topic?: string, partition?: number}} which */
function cancel(what, which) {
  const act = async () => {
    const { cancelled } = await send("DELETE", withQuery(own("moves"), which));
    return `Cancelled ${plural(cancelled, "move")}.`;
  };
  dialog(
    { title: `Cancel ${what}?`, action: "Stop moving", isDangerous: true, act },
    h("p", {}, "Partitions that are still moving stay on their old brokers, and what was copied is deleted."),
  );
}

const share = ({ copied_bytes, total_bytes }) => (total_bytes ? Math.min(copied_bytes / total_bytes, 1) : 0);

function cancelButton({ topic, partition }) {
  const what = `the move of ${topic}-${partition}`;
  return rowButton("Cancel", what, () => cancel(what, { topic, partition }));
}

const PROGRESS_COLUMNS = [
  ...ROUTE_COLUMNS,
  {
    title: "Progress",
    show: (move) => row(meter("Copied", share(move)), soft(percent(share(move)))),
    sort: share,
  },
  numbers("Size", (move) => move.total_bytes, bytes),
  numbers(
    "Rate limit",
    (move) => move.bytes_per_second,
    (rate) => (rate ? byteRate(rate) : "None"),
  ),
  actions(cancelButton),
];

/** @param {AbortSignal} signal */
export function movesCard(signal) {
  const empty = "Nothing is moving. Rebalancing, draining or changing a topic's replication starts moves.";
  const table = new Table({
    label: "moves",
    columns: PROGRESS_COLUMNS,
    key: PARTITION.key,
    empty,
    pageRows: 10,
  });
  const [progress, waiting] = [h("span.soft"), h("div")];
  const cancelAll = button("Cancel all", () => cancel("all moves", {}), "small");
  cancelAll.hidden = true;
  const load = async () => {
    const { moves, copied_bytes, total_bytes, seconds_at_throttle, waiting_for } = await get(
      own("moves"),
      signal,
    );
    table.show(moves);
    cancelAll.hidden = moves.length === 0;
    const left = seconds_at_throttle >= 1 && `, ${seconds(Math.round(seconds_at_throttle))} to go`;
    fill(progress, moves.length > 0 && [`${bytes(copied_bytes)} of ${bytes(total_bytes)} copied`, left]);
    fill(
      waiting,
      waiting_for.length > 0 && notice("warn", `Moves are waiting for broker ${waiting_for.join(", ")}.`),
    );
  };
  return h(
    "div.stack",
    {},
    poll(signal, 2000, load),
    waiting,
    card("Moves", row(progress, cancelAll), table.element),
  );
}
