import { get, own, session } from "../api.js";
import { poll } from "../poll.js";
import { chart } from "../ui/chart.js";
import { fill, h } from "../ui/dom.js";
import { byteRate, bytes, count, percent, plural, seconds } from "../ui/format.js";
import { badge, card, heading, meter, stats } from "../ui/widgets.js";
import { healthNotice } from "./health.js";

const HISTORY_S = 180;
/** Percentiles are over this many polls, since one second may hold few requests. */
const LATENCY_POLLS = 5;
/** After a longer pause or a restart, the charts begin again. */
const LONGEST_GAP_S = 10;

/** The last few replies, and the rates between them. They outlast a short visit to another page. */
let replies = [];
let samples = [];

/** Interpolates within a bucket. @param {number[]} bounds @param {number[]} counts @param {number} share */
function percentile(bounds, counts, share) {
  let rank = share * counts.reduce((a, b) => a + b);
  if (rank <= 0) return null;
  for (const [index, upper] of bounds.entries()) {
    const lower = bounds[index - 1] ?? 0;
    if (rank <= counts[index]) return lower + ((upper - lower) * rank) / counts[index];
    rank -= counts[index];
  }
  return bounds.at(-1);
}

/** @param {any} now a reply of the activity route */
function record(now) {
  const at = now.uptime_seconds;
  const before = replies.at(-1);
  const elapsed = at - before?.uptime_seconds;
  if (elapsed >= 0 && elapsed < 0.2) return;

  samples = samples.filter((sample) => sample.at > at - HISTORY_S);
  if (elapsed > 0 && elapsed < LONGEST_GAP_S) {
    const rate = (value) => Math.max(value(now) - value(before), 0) / elapsed;
    const percentiles = (name) => {
      const counts = now.latency[name].map((total, index) => total - replies[0].latency[name][index]);
      return [0.5, 0.95, 0.99].map((share) => percentile(now.latency.bounds_seconds, counts, share));
    };
    const counters = ["bytes_in", "bytes_out", "records_in", "records_out", "requests", "request_errors"];
    samples.push({
      at,
      ...Object.fromEntries(counters.map((name) => [name, rate((reply) => reply[name])])),
      produce: percentiles("produce"),
      sync: percentiles("sync"),
      loads: now.shards.map((_, index) =>
        Math.min(
          rate((reply) => reply.shards[index].busy_seconds),
          1,
        ),
      ),
    });
  } else {
    replies = [];
    samples = [];
  }
  replies = [...replies, now].slice(-LATENCY_POLLS);
}

const inAndOut = (what) => [
  { name: "Produced", tone: "accent", value: (sample) => sample[`${what}_in`] },
  { name: "Consumed", tone: "good", value: (sample) => sample[`${what}_out`] },
];
const latency = (what) => [
  { name: "Median", tone: "good", value: (sample) => sample[what][0] },
  { name: "p95", tone: "accent", value: (sample) => sample[what][1] },
  { name: "p99", tone: "warn", value: (sample) => sample[what][2] },
];
const CHARTS = [
  { title: "Throughput", series: inAndOut("bytes"), format: byteRate, least: 1000 },
  { title: "Produce latency", series: latency("produce"), format: seconds, least: 0.001 },
  { title: "Records a second", series: inAndOut("records"), format: count, least: 4 },
  { title: "Disk sync latency", series: latency("sync"), format: seconds, least: 0.001 },
];

const toneOf = (fraction) => (fraction > 0.9 ? "bad" : fraction > 0.75 ? "warn" : "accent");

/** @param {string} name @param {?number} fraction @param {string} detail */
function gauge(name, fraction, detail, value = percent(fraction)) {
  const top = h("div.row.spread", {}, h("span", {}, name), h("b", {}, value));
  return h("div", {}, top, meter(name, fraction, toneOf(fraction)), h("small", {}, detail));
}

function core({ shard, stalled, connections, memory_bytes, memory_limit_bytes }, index) {
  const detail = `${plural(connections, "connection")}, ${percent(memory_bytes / memory_limit_bytes)} of its memory`;
  if (stalled) return gauge(`Shard ${shard}`, 1, detail, badge("Stalled", "bad"));
  return gauge(`Shard ${shard}`, samples.at(-1)?.loads[index], detail);
}

const disk = ({ path, free_bytes, total_bytes }) =>
  gauge(path, 1 - free_bytes / total_bytes, `${bytes(free_bytes)} free of ${bytes(total_bytes)}`);

function figures({ brokers, quorum, topics, partitions, at_risk_count, moves_count }) {
  const up = brokers.filter(({ state }) => state === "up").length;
  const controller = quorum ? `Node ${quorum.leader} leads the quorum` : "No quorum";
  return stats(
    ["Brokers up", `${up} of ${brokers.length}`, controller, up < brokers.length ? "bad" : ""],
    ["Topics", count(topics), `${plural(partitions, "partition")}, with internal ones`],
    [
      "Partitions at risk",
      count(at_risk_count),
      "Short of replicas or a leader",
      at_risk_count ? "warn" : "",
    ],
    ["Partitions moving", count(moves_count), "Between brokers"],
  );
}

/** @param {AbortSignal} signal */
export function overviewPage(signal) {
  const status = h("div.stack");
  const loadStatus = async () => {
    const [cluster, ready] = await Promise.all([
      get(own("cluster"), signal),
      get("health/ready", signal, 503),
    ]);
    const reasons = ready?.reasons?.map(({ message }) => message);
    fill(status, healthNotice(cluster, reasons), figures(cluster));
  };

  const plots = CHARTS.map(() => h("div.body"));
  const [cores, disks, requests] = [h("div.body.gauges"), h("div.body.gauges"), h("small")];
  const loadActivity = async () => {
    const now = await get(own("activity"), signal);
    record(now);
    for (const [index, options] of CHARTS.entries()) fill(plots[index], chart({ samples, ...options }));
    fill(cores, now.shards.map(core));
    fill(disks, now.disks.map(disk));
    const latest = samples.at(-1);
    fill(
      requests,
      latest &&
        `${plural(Math.round(latest.requests), "request")} a second, ${count(latest.request_errors)} failing`,
    );
  };
  const charts = CHARTS.map(({ title }, index) => card(title, null, plots[index]));
  const gauges = [card("Load of each core", requests, cores), card("Disk use", null, disks)];
  const { cluster_id, broker_id } = session.who;
  return [
    heading("Overview", `Cluster ${cluster_id}. Traffic, cores and disks are those of broker ${broker_id}.`),
    poll(signal, 1000, loadActivity),
    h("div.stack", {}, poll(signal, 5000, loadStatus), status),
    h("div.columns", {}, charts.slice(0, 2), gauges, charts.slice(2)),
  ];
}
