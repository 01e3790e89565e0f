"""Three brokers, each with a network namespace and an ext4 disk of its own, on a bridge with the clients."""

import fcntl
import os
import struct
import subprocess
import time

CLIENTS = "10.77.0.254"
IDS = (1, 2, 3)
SERVERS = ",".join(f"10.77.0.{number}:9092" for number in IDS)
DISK_BYTES = 3 << 30
EXT4_IOC_SHUTDOWN, WITHOUT_FLUSHING = 0x8004587D, 2
SETTINGS = {
    "process.roles": "broker,controller",
    "controller.quorum.voters": ",".join(f"{number}@10.77.0.{number}:9093" for number in IDS),
    "shards": 2,
    "memory": "256M",
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.num.partitions": 4,
    "transaction.state.log.num.partitions": 4,
    "log.segment.bytes": "1M",
    "log.scrub.interval.ms": 5000,
    "log.scrub.bytes.per.second": "8M",
    "replica.lag.time.max.ms": 4000,
    "leader.imbalance.check.interval.seconds": 5,
}


def run(*command, stdin=None):
    subprocess.run([str(word) for word in command], input=stdin, text=True, check=True)


def wait_until(what, is_so, seconds=180):
    start = time.monotonic()
    while not is_so():
        if time.monotonic() > start + seconds:
            raise TimeoutError(f"after {seconds} s it is still not so that {what}")
        time.sleep(0.3)
    if (waited := time.monotonic() - start) > 10:
        print(f"  it took {waited:.0f} s until {what}", flush=True)


def make_bridge():
    run("mount", "-t", "tmpfs", "none", "/run")
    commands = ["link add bridge0 up type bridge", f"address add {CLIENTS}/24 dev bridge0", "link set lo up"]
    run("ip", "-batch", "-", stdin="\n".join(commands))


class Host:
    def __init__(self, number, binary, directory):
        self.name, self.address, self.number = f"broker{number}", f"10.77.0.{number}", number
        self.binary, self.process = binary, None
        self.mount, self.image, self.log = (directory / (self.name + end) for end in ("", ".img", ".log"))
        self.data = self.mount / "data"
        # Whether its disk has given it a reason to exit.
        self.may_exit = False
        # `ip netns exec` would also copy the mounts, and so hold on to the other hosts' disks.
        self.inside = ["nsenter", f"--net=/run/netns/{self.name}"]
        run("ip", "netns", "add", self.name)
        run("ip", "link", "add", self.name, "type", "veth", "peer", "name", "eth0", "netns", self.name)
        run("ip", "link", "set", self.name, "master", "bridge0", "up")
        commands = [f"address add {self.address}/24 dev eth0", "link set eth0 up", "link set lo up"]
        run("ip", "-netns", self.name, "-batch", "-", stdin="\n".join(commands))
        self.mount.mkdir()
        self.new_disk()

    def __repr__(self):
        return self.name

    def new_disk(self):
        self.image.unlink(missing_ok=True)
        run("truncate", "--size", DISK_BYTES, self.image)
        run("mkfs.ext4", "-q", "-b", 4096, "-m", 0, self.image)
        run("mount", "-o", "loop", self.image, self.mount)

    def unmount(self):
        """The kernel closes the files of a dead process's ring in the background."""
        attempt = ["umount", "--quiet", self.mount]
        wait_until(f"{self}'s disk is free", lambda: subprocess.call(attempt, stderr=subprocess.DEVNULL) == 0)

    def remount(self):
        self.unmount()
        run("mount", "-o", "loop", self.image, self.mount)

    def fail_disk(self):
        """Every call now gives EIO, and what was not synced is gone at the next mount."""
        self.may_exit = True
        root = os.open(self.mount, os.O_RDONLY)
        fcntl.ioctl(root, EXT4_IOC_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING))
        os.close(root)

    def drop(self, *rules):
        """Replaces the rules for which arriving packets are dropped."""
        chain = "type filter hook input priority 0; iif lo accept;" + "".join(f"{it} drop;" for it in rules)
        ruleset = f"flush ruleset\ntable ip faults {{ chain arriving {{ {chain} }}; }}\n"
        run(*self.inside, "nft", "-f", "-", stdin=ruleset)

    def is_running(self):
        """It is an error if it has ended without a reason."""
        if self.process and self.process.poll() is not None:
            if not self.may_exit:
                raise RuntimeError(f"{self} ended by itself, with status {self.process.returncode}")
            self.process = None
        return self.process is not None

    def start(self):
        if self.is_running():
            return
        listeners = f"PLAINTEXT://{self.address}:9092,CONTROLLER://{self.address}:9093"
        settings = {**SETTINGS, "node.id": self.number, "listeners": listeners, "log.dirs": self.data}
        overrides = [f"--override={key}={value}" for key, value in settings.items()]
        with self.log.open("a") as log:
            command = [*self.inside, self.binary, "serve", *overrides]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        self.may_exit = False

    def end(self, signal):
        if self.is_running():
            self.process.send_signal(signal)
            self.process.wait(60)
            self.process = None
