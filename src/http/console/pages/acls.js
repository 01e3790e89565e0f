import { get, send, session, v3, withQuery } from "../api.js";
import { poll } from "../poll.js";
import { fill, h } from "../ui/dom.js";
import { checkbox, dialog, field, fields, input, onlyFor, select } from "../ui/form.js";
import { plural } from "../ui/format.js";
import { actions, names, Table } from "../ui/table.js";
import { badge, button, heading, notice, rowButton, soft } from "../ui/widgets.js";

const CONFIGS = ["DESCRIBE_CONFIGS", "ALTER_CONFIGS"];
/** The operations that each type of resource has. */
const OPERATIONS = {
  TOPIC: ["READ", "WRITE", "DESCRIBE", "CREATE", "DELETE", "ALTER", ...CONFIGS],
  GROUP: ["READ", "DESCRIBE", "DELETE", ...CONFIGS],
  TRANSACTIONAL_ID: ["WRITE", "DESCRIBE"],
  CLUSTER: ["DESCRIBE", "CREATE", "ALTER", ...CONFIGS, "CLUSTER_ACTION", "IDEMPOTENT_WRITE"],
};
const FIELDS = [
  "principal",
  "permission",
  "operation",
  "resource_type",
  "pattern_type",
  "resource_name",
  "host",
];

/** `ALTER_CONFIGS` as `Alter configs`. @param {string} name */
const words = (name) => name[0] + name.slice(1).toLowerCase().replaceAll("_", " ");

const choice = (/** @type {string[]} */ values) => select(values.map((value) => [value, words(value)]));

function resource({ resource_type, resource_name, pattern_type }) {
  const type = words(resource_type).toLowerCase();
  if (resource_type === "CLUSTER") return "the cluster";
  if (pattern_type === "PREFIXED") return `${type}s that begin with ${resource_name}`;
  return resource_name === "*" ? `every ${type}` : `${type} ${resource_name}`;
}

const summary = (acl) =>
  `${words(acl.permission)} ${acl.principal} ${words(acl.operation)} on ${resource(acl)}`;

function add() {
  const [principal, host] = [input({ required: true }), input({ required: true, value: "*" })];
  const [permission, type] = [choice(["ALLOW", "DENY"]), choice(Object.keys(OPERATIONS))];
  const pattern = select({ LITERAL: "The whole name", PREFIXED: "A prefix" });
  const name = input({ required: true });
  const boxes = h("div.fields.checks", { role: "group", "aria-label": "Operations" });
  const offer = () => {
    const box = (value) => checkbox(words(value), input({ type: "checkbox", value }));
    fill(boxes, [...OPERATIONS[type.value], "ALL"].map(box));
  };
  type.addEventListener("change", offer);
  offer();
  const act = async () => {
    const isCluster = type.value === "CLUSTER";
    const data = [...boxes.querySelectorAll(":checked")].map((box) => ({
      principal: principal.value.includes(":") ? principal.value : `User:${principal.value}`,
      permission: permission.value,
      operation: box.value,
      resource_type: type.value,
      pattern_type: isCluster ? "LITERAL" : pattern.value,
      resource_name: isCluster ? "kafka-cluster" : name.value,
      host: host.value,
    }));
    if (data.length === 0) throw new Error("Pick at least one operation.");
    await send("POST", `${v3("acls")}:batch`, { data });
    return `Added ${plural(data.length, "ACL")}.`;
  };
  const named = (element) => onlyFor(type, ["TOPIC", "GROUP", "TRANSACTIONAL_ID"], element);
  dialog(
    { title: "Add ACLs", action: "Add", isWide: true, act },
    fields(
      field("Principal", principal, "A user's name, or * for all."),
      field("Permission", permission),
      field("From host", host, "An address, a CIDR block, or *."),
    ),
    fields(
      field("Resource", type),
      named(field("Name", name, "* is every one.")),
      named(field("Match", pattern)),
    ),
    h("div.field", {}, h("b", {}, "Operations"), boxes),
  );
}

function remove(acl) {
  const act = async () => {
    await send("DELETE", withQuery(v3("acls"), Object.fromEntries(FIELDS.map((name) => [name, acl[name]]))));
    return "Removed the ACL.";
  };
  dialog({ title: "Remove this ACL?", action: "Remove", isDangerous: true, act }, h("p", {}, summary(acl)));
}

const COLUMNS = [
  names("Principal", (acl) => acl.principal),
  {
    title: "Permission",
    show: ({ permission }) => badge(words(permission), permission === "ALLOW" ? "good" : "bad"),
    sort: (acl) => acl.permission,
  },
  names("Operation", (acl) => words(acl.operation)),
  names("On", resource),
  { title: "From host", show: ({ host }) => (host === "*" ? soft("Any") : host) },
  actions((acl) => rowButton("Remove", summary(acl), () => remove(acl))),
];

/** @param {AbortSignal} signal */
export function aclsPage(signal) {
  const about = "What each user may do, as a Kafka client and here. A Deny beats an Allow.";
  if (!session.who.authorizer) {
    const setting = h("code", {}, "authorizer.class.name");
    const advice = [" Everyone may do everything. To use ACLs, set ", setting, " on every broker."];
    return [heading("ACLs", about), notice("accent", h("b", {}, "ACLs are off."), advice)];
  }
  const key = (acl) => JSON.stringify(FIELDS.map((name) => acl[name]));
  const table = new Table({ label: "ACLs", columns: COLUMNS, key, filter: summary, sorted: true });
  const load = async () => table.show((await get(v3("acls"), signal)).data);
  return [
    heading("ACLs", about, button("Add ACLs", add, "primary")),
    poll(signal, 10_000, load),
    h("div.card", {}, table.element),
  ];
}
