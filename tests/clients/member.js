// kafkajs as the member that tests/broker/groups/clients.rs describes.

const { Kafka, logLevel } = require("kafkajs");

async function main(server, groupId, topic) {
  const logCreator = () => (entry) => console.error(entry.log);
  const kafka = new Kafka({ brokers: [server], logLevel: logLevel.WARN, logCreator });
  const consumer = kafka.consumer({ groupId, heartbeatInterval: 100, maxWaitTimeInMs: 100 });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) => console.log(`${partition} ${message.offset}`),
  });
  await new Promise((resolve) => process.stdin.on("end", resolve).resume());
  // This leaves the group. After a broker's crash, `disconnect` does not always let the process end.
  await consumer.stop();
  process.exit(0);
}

main(...process.argv.slice(2));
