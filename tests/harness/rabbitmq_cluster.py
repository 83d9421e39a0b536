"""Servers whose RabbitMQ is a cluster of three nodes."""

import itertools
import secrets
from functools import cached_property

from shunter_site.local.files import private_folder, write_private
from shunter_site.local.ports import LOOPBACK, free_port, is_listening
from shunter_site.local.process import Process
from tests.harness.servers import FaultyRabbitMQ, Servers
from tests.harness.waiting import eventually

NAMES = ["first@localhost", "second@localhost", "third@localhost"]


class Node(FaultyRabbitMQ):
    def __init__(self, folder, index, password, shared):
        home = folder / f"node-{index}"
        super().__init__(home, home.with_suffix(".log"), port=free_port(), password=password)
        self._shared = shared | {"RABBITMQ_NODENAME": NAMES[index]}
        self.config["cluster_nodes"] = f"{{{NAMES[: index + 1]}, disc}}"

    def _environment(self):
        return super()._environment() | self._shared


class RabbitMQCluster:
    """It stands in for one server. `stop` and `kill` take its nodes in turn, until `start`."""

    def __init__(self, folder):
        write_private(private_folder(folder) / ".erlang.cookie", secrets.token_hex(32))
        port, password = free_port(), secrets.token_hex(16)
        shared = {"HOME": str(folder), "ERL_EPMD_PORT": str(port), "ERL_EPMD_ADDRESS": LOOPBACK}
        self.nodes = [Node(folder, index, password, shared) for index in range(len(NAMES))]
        self._turns = itertools.cycle(self.nodes)
        self._down = None
        # One port mapper outlives every node. Their own find its port taken, and exit.
        epmd = self.nodes[0].erlang_programs / "epmd"
        self._port_mapper = Process([epmd], env=shared, log_file=folder / "epmd.log")
        eventually(lambda: is_listening(port))

    def wait_until_ready(self):
        for node in self.nodes:
            node.start()
        running = "length(rabbit_nodes:all_running())"
        eventually(lambda: self.nodes[0].evaluate(running) == str(len(NAMES)))

    def url(self, vhost=""):
        return ";".join(node.url(vhost) for node in self.nodes)

    def add_vhost(self, name):
        self.nodes[0].add_vhost(name)
        for node in self.nodes:  # one that has only just joined can miss it
            node.evaluate(f'rabbit_vhost_sup_sup:start_vhost(<<"{name}">>)')

    def evaluate(self, expression):
        return next(node for node in self.nodes if node is not self._down).evaluate(expression)

    def stop(self):
        self._down = next(self._turns)
        self._down.stop()

    def kill(self):
        self._down = next(self._turns)
        self._down.kill()

    def start(self):
        self._down.start()
        self._down = None

    def wipe_and_restart(self):
        for node in self.nodes:
            node.kill()
            node.wipe()
        self.wait_until_ready()
        for name in list(self.nodes[0].vhosts):
            self.add_vhost(name)

    def close(self):
        for node in self.nodes:
            node.kill()
        self._port_mapper.kill()


class ClusteredServers(Servers):
    """Close its installations with `release=False`."""

    @cached_property
    def _booting_rabbitmq(self):
        return RabbitMQCluster(self.folder / "cluster")

    def close(self):
        if "_booting_rabbitmq" in vars(self):
            self._booting_rabbitmq.close()
        super().close()
