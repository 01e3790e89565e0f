// The cluster's health, as several pages show it.

import { h } from "../ui/dom.js";
import { ABSENT, plural, sentence } from "../ui/format.js";
import { names, numbers } from "../ui/table.js";
import { badge, link, notice, row } from "../ui/widgets.js";

const MOST_PROBLEMS = 6;
const RISKS = {
  "no-leader": ["No leader", "bad"],
  "under-min-isr": ["Too few in sync", "bad"],
  "under-replicated": ["Under-replicated", "warn"],
};

/** @param {?string} risk */
export const riskBadge = (risk) => (risk ? badge(...RISKS[risk]) : badge("Healthy", "good"));

/** @param {any} cluster @param {string[]} [reasons] why this broker is not ready */
export function healthNotice(cluster, reasons = []) {
  const problems = [...reasons, ...cluster.problems];
  if (problems.length === 0) {
    const detail = " Every broker is up, and every replica is in sync.";
    return notice("good", h("b", {}, "The cluster is healthy."), detail);
  }
  const isGrave =
    reasons.length > 0 || !cluster.quorum || cluster.at_risk.some(({ risk }) => RISKS[risk][1] === "bad");
  const lines = problems.slice(0, MOST_PROBLEMS).map(sentence);
  if (problems.length > lines.length) lines.push(`and ${problems.length - lines.length} more`);
  const items = lines.map((line) => h("li", {}, line));
  return notice(
    isGrave ? "bad" : "warn",
    h("b", {}, `The cluster has ${plural(problems.length, "problem")}.`),
    h("ul", {}, items),
  );
}

/** The columns that name a partition, and the key for such rows. */
export const PARTITION = {
  key: ({ topic, partition }) => `${topic}:${partition}`,
  columns: [
    names(
      "Topic",
      ({ topic }) => topic,
      ({ topic }) => link("topics", topic),
    ),
    numbers("Partition", ({ partition }) => partition, String),
  ],
};

function replicas({ replicas, isr, adding = [], removing = [] }) {
  const replica = (id) => {
    if (adding.includes(id)) return badge(`${id} joining`, "accent");
    if (!isr.includes(id)) return badge(`${id} out of sync`, "warn");
    return badge(removing.includes(id) ? `${id} leaving` : id);
  };
  return row(replicas.map(replica));
}

/** The columns that say where a partition is, and how it does. @type {import("../ui/table.js").Column[]} */
export const REPLICA_COLUMNS = [
  { title: "State", show: ({ risk }) => riskBadge(risk), sort: ({ risk }) => risk ?? "well" },
  {
    title: "Leader",
    show: ({ leader }) => (leader == null ? ABSENT : `Broker ${leader}`),
    sort: ({ leader }) => leader,
  },
  { title: "Replicas", show: replicas },
  { title: "In sync", show: ({ isr, replicas }) => `${isr.length} of ${replicas.length}` },
];
