// What a person does in the console. Each step goes on from where the one before it ended.

const assert = require("node:assert/strict");
const { serve } = require("./driver.js");

/** More digits than a JavaScript number holds. */
const LARGE = "12345678901234567891";

async function sendRecord(me, values) {
  await me.press("Send record");
  await me.enter({ Partition: "0", ...values });
  await me.look("send");
  await me.confirm("Send");
}

/** Sends a record from behind the page's back. */
async function produce({ page }, data) {
  const { cluster_id } = await (await page.request.get(new URL("api/v1/whoami", page.url()).href)).json();
  const url = new URL(`v3/clusters/${cluster_id}/topics/orders/records`, page.url()).href;
  const reply = await page.request.post(url, { data: { partition_id: 0, value: { type: "STRING", data } } });
  assert.equal((await reply.json()).error_code, 200);
}

async function changeReplication(me, rate) {
  await me.go("Topics", "orders");
  await me.press("Change replication");
  await me.enter({ "Replication factor": "3", "Rate limit in MB/s": rate });
  await me.press("Preview");
  await me.see("dialog tr", "orders");
  await me.look("plan");
  await me.confirm("Start");
}

async function signIn(me, user, password) {
  await me.enter({ "User name": user, Password: password });
  await me.page.keyboard.press("Enter");
}

async function createTopic(me, Name) {
  await me.go("Topics");
  await me.press("Create topic");
  await me.enter({ Name });
  await me.press("Create");
}

serve({
  open: ({ page }, url) => page.goto(url),

  async createTopicByKeyboard(me) {
    const { keyboard } = me.page;
    await me.see(".notice", "The cluster is healthy");
    await me.see(".gauges > div", "Shard 1", /\d%/);
    await me.look("overview");
    await me.go("Topics");
    await me.see(".empty", "no topics yet");
    for (const key of ["Tab", "Enter"]) await keyboard.press(key);
    await keyboard.type("no spaces\n");
    await me.see("dialog [role=alert]", "no spaces");
    await me.look("create");
    await keyboard.press("Control+A");
    await keyboard.type("orders");
    for (const key of ["Tab", "2", "Tab", "1", "Enter"]) await keyboard.press(key);
    await me.see("h1", "orders");
    await me.see(".stats div", /^Partitions2All healthy/);
  },

  async sendAndFindRecords(me, markup) {
    await sendRecord(me, { Key: markup, Value: markup, Headers: `note=${markup}` });
    await me.see("td", markup);
    await me.press("Follow live");
    await sendRecord(me, {
      "Format of the value": { label: "JSON" },
      Value: `{"id":${LARGE},"tags":["a",{}]}`,
    });
    await sendRecord(me, { "Format of the value": { label: "Hex" }, Value: "ff 00 41" });
    await me.see("td", "hex ff 00 41");
    await me.press("Follow live");
    await me.look("records");

    await me.press("View record 0:1");
    await me.see("pre", `"id": ${LARGE},`);
    await me.look("record");
    await me.press("Hex");
    await me.see("pre", "000000 7b 22 69 64");
    await me.page.keyboard.press("Escape");

    await me.enter({ Start: { label: "From an offset" }, Offset: "2" });
    await me.press("Show");
    await me.see(".status", "1 record, oldest first");
    await me.enter({ Start: { label: "From a time" }, Time: "2001-01-01T00:00", Search: "ONERROR" });
    await me.press("Show");
    await me.see(".status", "Found 1 in 3 records");
    await me.press("View record 0:0");
    assert.deepEqual(await me.page.locator("pre").allTextContents(), [markup, markup, markup]);
    await me.look("markup");
    await me.confirm("Close");
  },

  async seeAMember(me, shownName) {
    await me.go("Consumer groups");
    await me.see("tr", shownName, "Stable", "orders");
    await me.look("groups");
    await me.go(shownName);
    await me.see(".stats div", /^Lag0/);
    await me.see("[aria-label=members] tr", "127.0.0.1");
    await me.look("group");
    await me.press("Reset offsets");
    await me.press("Preview");
    await me.see("dialog .notice", "Stop its consumers first");
    await me.confirm("Cancel");
  },

  async watchLagAndReset(me) {
    await produce(me, "x".repeat(900_000));
    await me.see(".stats div", /^Lag1/);
    await me.press("Reset offsets");
    await me.press("Preview");
    await me.see("dialog tr", /^orders030$/);
    await me.look("reset");
    await me.confirm("Reset");
    await me.see(".stats div", /^Lag4/);
  },

  async growAndConfigure(me) {
    await me.go("Topics", "orders", "Settings");
    await me.press("Add partitions");
    await me.confirm("Add");
    await me.press("Edit retention.ms");
    await me.enter({ "retention.ms": "soon" });
    await me.press("Save");
    await me.see("dialog [role=alert]", "soon");
    await me.enter({ "retention.ms": "3600000" });
    await me.confirm("Save");
    await me.see("tr", "retention.ms3600000 (1 h)", "This topic");
    await me.look("settings");
    await me.go("Retention");
    await me.see("tr", /^0/, "retention.ms");
    await me.look("retention");
  },

  async cancelAMoveAndRaiseReplication(me) {
    // At this rate, partition 0 takes most of an hour.
    for (let sent = 0; sent < 3; sent++) await produce(me, "x".repeat(900_000));
    await changeReplication(me, "0.002");
    await me.go("Brokers");
    await me.see("[aria-label=moves] tr", /^orders0/, "2 kB/s");
    await me.look("moves");
    await me.press("Cancel the move of orders-0");
    await me.confirm("Stop moving");
    await me.page.getByLabel("Cancel the move of orders-0").waitFor({ state: "detached" });
    await changeReplication(me, "0");
    await me.go("Partitions");
    await me.see(".stats div", /^Replication factor3Writes/);
    for (const partition of [0, 1, 2]) await me.see("tr", new RegExp(`^${partition}Healthy`), "3 of 3");
  },

  async seeAKilledBroker(me) {
    await me.see("tr", "Under-replicated", "3 out of sync");
    await me.look("partitions");
    await me.go("Brokers");
    await me.see("tr", /^Broker 3Down/);
    await me.see("[aria-label='partitions at risk'] tr", "orders");
    await me.look("brokers");
    await me.press("Drain broker 3");
    await me.press("Preview");
    await me.see("dialog [role=alert]", "broker");
    await me.look("drain");
    await me.confirm("Cancel");
    await me.go("Overview");
    await me.see(".stats div", "Brokers up2 of 3");
    await me.see(".notice li", "broker 3");
    await me.look("problems");
  },

  async deleteTopic(me) {
    await me.go("Topics", "orders");
    await me.press("Delete");
    await me.page.keyboard.type("order\n");
    await me.see("dialog [role=alert]", "not the topic's name");
    await me.look("delete");
    await me.page.keyboard.type("s\n");
    await me.see(".empty", "no topics yet");
    await me.page.goBack();
    await me.see("main [role=alert]", "orders");
  },

  // Only this reply is made up, since creating the topics would take the test too long.
  async listManyTopics(me) {
    const usual = { partitions: 1, replication_factor: 1, under_replicated: 0, offline: 0, moving: 0 };
    const topics = Array.from({ length: 10_000 }, (_, index) => ({
      ...usual,
      topic: `t${index}`,
      size_bytes: index,
    }));
    await me.page.route("**/api/v1/topics", (route) => route.fulfill({ json: { topics } }));
    await me.go("Topics");
    await me.press("Next");
    await me.see(".pager", "51 to 100 of 10,000");
    await me.press("Size");
    await me.see("tbody tr:first-child", "t9999");
    await me.look("topics");
    await me.page.keyboard.type("/t4321");
    await me.see("tbody tr:only-child", "t4321");
    await me.page.unrouteAll();
    await me.page.setViewportSize({ width: 380, height: 800 });
    await me.go("Overview");
    await me.see(".gauges", "Shard 0");
    await me.look("narrow");
    await me.page.setViewportSize({ width: 1360, height: 860 });
  },

  async seeTheBrokerGone(me) {
    await me.see("#gone", "The broker does not answer");
    await me.look("gone");
  },

  seeTheBrokerBack: ({ page }) => page.locator("#gone").waitFor({ state: "hidden" }),

  async signInAndGrant(me, password) {
    await signIn(me, "admin", "wrong");
    await me.see("form [role=alert]", "password");
    await me.look("sign-in");
    await signIn(me, "admin", password);
    await createTopic(me, "secrets");
    await me.see("h1", "secrets");
    await me.go("Users");
    await me.press("Create user");
    await me.enter({ Name: "dora", Password: "pässword", "Password again": "pässword" });
    await me.confirm("Create");
    await me.see("tr", "dora", "SCRAM-SHA-512");
    await me.look("users");

    await me.go("ACLs");
    await me.press("Add ACLs");
    await me.enter({ Principal: "dora", Name: "dora-", Match: { label: "A prefix" } });
    for (const name of ["Create", "Read", "Delete"]) await me.front.getByLabel(name, { exact: true }).check();
    await me.look("add-acls");
    await me.confirm("Add");
    await me.press("Remove Allow User:dora Delete on topics that begin with dora-");
    await me.confirm("Remove");
    await me.see("tbody tr:nth-child(2):last-child", "User:dora");
    await me.look("acls");
    await me.press("Sign out");
  },

  async actWithFewRights(me) {
    await signIn(me, "dora", "pässword");
    await createTopic(me, "dora-notes");
    await me.see("h1", "dora-notes");
    await me.press("Delete");
    await me.page.keyboard.type("dora-notes\n");
    await me.see("dialog [role=alert]", /authoriz/i);
    await me.confirm("Cancel");
    await me.go("Topics");
    await me.see("tbody tr:only-child", "dora-notes");
    await me.go("Overview");
    await me.see("main .notice", "Describe");
    await me.look("refused");
  },
});
