import { get, own, session, v3 } from "../api.js";
import { poll } from "../poll.js";
import { fill, h } from "../ui/dom.js";
import { ABSENT, count } from "../ui/format.js";
import { actions, names, numbers, Table } from "../ui/table.js";
import { badge, button, card, heading, row, rowButton, soft } from "../ui/widgets.js";
import { healthNotice, PARTITION, REPLICA_COLUMNS } from "./health.js";
import { movesCard, planMoves } from "./moves.js";

const STATES = { up: ["Up", "good"], stopping: ["Stopping", "warn"], down: ["Down", "bad"] };

const drain = (id) =>
  planMoves({
    title: `Drain broker ${id}`,
    about: "Moves each of its replicas to another broker, so that it can be removed.",
    route: own("brokers", id, "drain"),
  });

const rebalance = () =>
  planMoves({
    title: "Rebalance the cluster",
    about: "Evens out replicas and leaders over racks, brokers and shards.",
    route: own("cluster", "rebalance"),
  });

function role(id, quorum) {
  if (!quorum) return ABSENT;
  if (quorum.leader === id) return "Leader";
  return quorum.voters.some((voter) => voter.id === id) ? "Voter" : "Observer";
}

const COLUMNS = [
  {
    title: "Broker",
    show: ({ id }) => row(h("b", {}, `Broker ${id}`), id === session.who.broker_id && soft("(this one)")),
    sort: ({ id }) => id,
  },
  { title: "State", show: ({ state }) => badge(...STATES[state]), sort: ({ state }) => state },
  names("Address", ({ address }) => address ?? ABSENT),
  { title: "Rack", show: ({ rack }) => rack ?? ABSENT, sort: ({ rack }) => rack ?? "" },
  { title: "Quorum", show: (broker) => broker.role },
  numbers("Shards", (broker) => broker.shards.length),
  numbers("Replicas", (broker) => broker.replicas),
  numbers("Leaders", (broker) => broker.leaders),
  actions(({ id }) => rowButton("Drain", `broker ${id}`, () => drain(id))),
];

/** @param {AbortSignal} signal */
export function brokersPage(signal) {
  const [health, howMany] = [h("div"), h("span.soft")];
  const brokers = new Table({ label: "brokers", columns: COLUMNS, key: ({ id }) => id, sorted: true });
  const columns = [...PARTITION.columns, ...REPLICA_COLUMNS];
  const atRisk = new Table({ label: "partitions at risk", columns, key: PARTITION.key, pageRows: 10 });
  const atRiskCard = Object.assign(card("Partitions at risk", howMany, atRisk.element), { hidden: true });
  // Only brokers that are up are listed with an address, so the last known one is kept.
  const addresses = new Map();
  const load = async () => {
    const [cluster, listed] = await Promise.all([get(own("cluster"), signal), get(v3("brokers"), signal)]);
    for (const { broker_id, host, port } of listed.data) addresses.set(broker_id, `${host}:${port}`);
    const { quorum, at_risk, at_risk_count } = cluster;
    fill(health, healthNotice(cluster));
    brokers.show(
      cluster.brokers.map((each) => ({
        ...each,
        address: addresses.get(each.id),
        role: role(each.id, quorum),
      })),
    );
    atRisk.show(at_risk);
    atRiskCard.hidden = at_risk.length === 0;
    fill(
      howMany,
      at_risk_count > at_risk.length && `The first ${count(at_risk.length)} of ${count(at_risk_count)}`,
    );
  };
  return [
    heading(
      "Brokers",
      "Where the replicas are, and which are on their way.",
      button("Rebalance", rebalance, "primary"),
    ),
    poll(signal, 2000, load),
    health,
    h("div.card", {}, brokers.element),
    atRiskCard,
    movesCard(signal),
  ];
}
