import { get, own, send, session } from "../api.js";
import { poll } from "../poll.js";
import { h } from "../ui/dom.js";
import { dialog, field, input } from "../ui/form.js";
import { actions, names, Table } from "../ui/table.js";
import { badge, button, heading, notice, row, rowButton } from "../ui/widgets.js";

/** A new password is typed twice. `read` fails if the two differ. */
function newPassword() {
  const [first, second] = [0, 1].map(() =>
    input({ type: "password", required: true, autocomplete: "new-password" }),
  );
  const read = () => {
    if (first.value !== second.value) throw new Error("The two passwords differ.");
    return first.value;
  };
  return { read, fields: [field("Password", first), field("Password again", second)] };
}

function create() {
  const [name, password] = [input({ required: true }), newPassword()];
  const act = async () => {
    await send("POST", own("users"), { user: name.value, password: password.read() });
    return `Created ${name.value}.`;
  };
  dialog({ title: "Create a user", action: "Create", act }, field("Name", name), password.fields);
}

function setPassword(user) {
  const password = newPassword();
  const act = async () => {
    await send("PUT", own("users", user, "password"), { password: password.read() });
    return `Changed the password of ${user}.`;
  };
  dialog({ title: `Set the password of ${user}`, action: "Save", act }, password.fields);
}

function remove(user) {
  const act = async () => {
    await send("DELETE", own("users", user));
    return `Deleted ${user}.`;
  };
  dialog(
    { title: `Delete ${user}?`, action: "Delete", isDangerous: true, act },
    h("p", {}, "The user can no longer log in. Its ACLs, quotas and open connections stay."),
  );
}

const COLUMNS = [
  names("Name", ({ user }) => user),
  {
    title: "Mechanisms",
    show: ({ credentials }) => row(credentials.map(({ mechanism }) => badge(mechanism))),
  },
  actions(({ user }) => [
    rowButton("Set password", `of ${user}`, () => setPassword(user)),
    rowButton("Delete", user, () => remove(user)),
  ]),
];

/** @param {AbortSignal} signal */
export function usersPage(signal) {
  const name = ({ user }) => user;
  const empty = "The cluster stores no users yet.";
  const table = new Table({ label: "users", columns: COLUMNS, key: name, filter: name, empty, sorted: true });
  const load = async () => table.show((await get(own("users"), signal)).users);
  const unused = "This broker asks for no login. Users take effect once a listener uses SASL.";
  return [
    heading("Users", "The logins that the cluster stores.", button("Create user", create, "primary")),
    !session.who.login && notice("accent", unused),
    poll(signal, 10_000, load),
    h("div.card", {}, table.element),
  ];
}
