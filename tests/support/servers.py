"""Real servers on loopback, for tests and benchmarks: Kafka, Apicurio, Prometheus and Alertmanager.

Kafka and Apicurio are fetched once from Maven into .cache/, and so is Debian's Prometheus unless it is
installed. Alertmanager has to be installed. `Unavailable` says why a program cannot be had; pytest reports it
as a skip.
"""

import base64
import contextlib
import itertools
import json
import random
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
import unittest
import urllib.parse
import urllib.request
import uuid
from pathlib import Path

CACHE = Path(__file__).parents[2] / ".cache"
KAFKA_VERSION = "4.3.0"
APICURIO_VERSION = "2.3.1.Final"
JAVA = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>streamfair</groupId><artifactId>test-broker</artifactId><version>1</version><dependencies>
<dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
<version>{KAFKA_VERSION}</version></dependency>
<dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
</dependency></dependencies></project>"""
DEBIAN = {"prometheus": "prometheus", "promtool": "prometheus", "amtool": "prometheus-alertmanager"}
PATIENCE = 180  # seconds to wait for anything, which only a failing test uses up, even on a crowded machine
PORTS = range(10_000, 16_000)  # below those that a system gives to clients, and to servers on port 0
_reservations = []


class Unavailable(unittest.SkipTest):
    """A program that this machine lacks and cannot fetch."""


def free_port():
    """A TCP port that stays free for as long as this process lives, even while its server is down.

    Holding the UDP port of the same number keeps other test processes from choosing it.
    """
    for port in random.SystemRandom().sample(PORTS, len(PORTS)):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            _reservations.append(socket.socket(type=socket.SOCK_DGRAM))
            _reservations[-1].bind(("127.0.0.1", port))
            return port
    raise RuntimeError(f"No port in {PORTS} is free.")


def wait_for(condition, timeout=PATIENCE, what="a condition"):
    """Poll until `condition()` is truthy, and return its value. A refused connection means "not yet"."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if value := condition():
                return value
        time.sleep(0.05)
    raise TimeoutError(f"Waited {timeout} s for {what}.")


def get(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=PATIENCE) as response:
        return response.read()


def _run(*command, cwd):
    try:
        subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True)
    except FileNotFoundError:
        raise Unavailable(f"{command[0]} is not installed") from None
    except subprocess.CalledProcessError as error:
        raise Unavailable(f"{command[0]} failed: {(error.stdout + error.stderr)[-600:]}") from None


def _cached(name, fetch):
    """A folder that `fetch` fills. Of several processes that fetch it at once, the first to finish wins."""
    folder = CACHE / name
    if not folder.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            fetch(Path(scratch))
            try:
                Path(scratch, "out").rename(folder)
            except OSError:
                if not folder.exists():
                    raise
    return folder


def _fetch_apicurio(folder):
    artifact = f"io.apicurio:apicurio-registry-app:{APICURIO_VERSION}:tar.gz:all"
    _run("mvn", "-q", "-B", "dependency:copy", f"-Dartifact={artifact}", "-DoutputDirectory=.", cwd=folder)
    shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder / "out", filter="data")


def _fetch_kafka(folder):
    (folder / "pom.xml").write_text(POM)
    _run("mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=out", cwd=folder)


def program(name):
    """The path of prometheus, promtool, prometheus-alertmanager or amtool."""

    def fetch(folder):
        try:
            _run("apt-get", "download", DEBIAN[name], cwd=folder)
        except Unavailable:
            _run("apt-get", "update", cwd=folder)
            _run("apt-get", "download", DEBIAN[name], cwd=folder)
        _run("dpkg", "-x", next(folder.glob("*.deb")), "out", cwd=folder)

    if installed := shutil.which(name):
        return installed
    if name not in DEBIAN:  # Debian's Alertmanager finds its templates only where the package puts them.
        raise Unavailable(f"{name} is not installed: run `apt-get install {name}`")
    return str(_cached(DEBIAN[name], fetch) / "usr" / "bin" / name)


def certify(folder, name):
    """Make a self-signed certificate for 127.0.0.1, and give its file and its key's."""
    command = (
        f"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -keyout {name}.key "
        f"-out {name}.pem -addext subjectAltName=IP:127.0.0.1 -addext keyUsage=digitalSignature,keyCertSign"
    )
    _run(*command.split(), cwd=folder)
    return folder / f"{name}.pem", folder / f"{name}.key"


def _start(command, log, ready, cwd=None):
    with log.open("ab") as output:
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, cwd=cwd)
    try:
        wait_for(lambda: process.poll() is not None or ready(), what=f"{command[0]} to start")
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} stopped:\n{log.read_text()[-3000:]}")
    except BaseException:
        process.kill()
        raise
    return process


class Kafka:
    """A one-node Apache Kafka, as a context manager. Keyword arguments are broker settings, with _ for dots.

    `bootstrap` is plain text. `secure_bootstrap` is SASL_SSL with PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512,
    under `username`, `password` and `ca_file`, and with OAUTHBEARER for any unsigned token.
    """

    username = "monitor"

    def __init__(self, **settings):
        self.settings = settings
        self._cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self.password = secrets.token_hex(8)
        self.bootstrap, self.secure_bootstrap, self._controller = (
            f"127.0.0.1:{free_port()}" for _ in range(3)
        )

    def __enter__(self):
        jars = _cached(f"kafka-{KAFKA_VERSION}", _fetch_kafka)
        self._java = [*JAVA, "-cp", f"{jars}/*"]
        self._folder = Path(tempfile.mkdtemp(prefix="kafka-"))
        self.data = self._folder / "data"
        self._configure()
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder)

    def _configure(self):
        folder = self._folder
        certificate, key = certify(folder, "broker")
        self.ca_file = str(certificate)
        (folder / "both.pem").write_text(key.read_text() + certificate.read_text())
        listeners = (
            f"PLAINTEXT://{self.bootstrap},SASL_SSL://{self.secure_bootstrap},CONTROLLER://{self._controller}"
        )
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": listeners,
            "advertised.listeners": listeners,
            "controller.quorum.bootstrap.servers": self._controller,
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "log.dirs": self.data,
            "log.retention.ms": -1,  # Tests produce records with old timestamps.
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 1 << 22,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "share.coordinator.state.topic.replication.factor": 1,
            "share.coordinator.state.topic.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "auto.create.topics.enable": "false",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "both.pem",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": "org.apache.kafka.common.security."
            'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";',
            "listener.name.sasl_ssl.plain.sasl.jaas.config": "org.apache.kafka.common.security.plain."
            f'PlainLoginModule required user_{self.username}="{self.password}";',
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": scram,
        } | _dotted(self.settings)
        (folder / "server.properties").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        self._format()

    def _format(self):
        users = [
            f"--add-scram=SCRAM-SHA-{bits}=[name={self.username},password={self.password}]"
            for bits in (256, 512)
        ]
        tool = "kafka.tools.StorageTool format --standalone -c server.properties"
        _run(*self._java, *tool.split(), f"--cluster-id={self._cluster}", *users, cwd=self._folder)

    def start(self):
        from confluent_kafka import KafkaException
        from confluent_kafka.admin import AdminClient

        self._admin = AdminClient({**self._client_settings(), "reconnect.backoff.max.ms": 200})

        def ready():
            with contextlib.suppress(KafkaException):
                metadata = self._admin.list_topics(timeout=0.5)
                return metadata.brokers and all(map(_led, metadata.topics.values()))

        command = [*self._java, "kafka.Kafka", self._folder / "server.properties"]
        self._process = _start(command, self._folder / "broker.log", ready)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.stop()
        self.start()

    def _client_settings(self):
        return {"bootstrap.servers": self.bootstrap, "log_level": 0}

    def _wait_for_leaders(self, topic, total):
        def led():
            metadata = self._admin.list_topics(topic, timeout=PATIENCE).topics[topic]
            return len(metadata.partitions) == total and _led(metadata)

        wait_for(led, what=f"the leaders of {topic}")

    def topic(self, partitions=1, name=None, replicas=None, **config):
        """Create a topic, by default with a unique name, as in `topic(6, cleanup_policy="compact")`.

        `replicas` lists the brokers of each partition, with its leader first.
        """
        from confluent_kafka.admin import NewTopic

        name = name or f"topic-{secrets.token_hex(4)}"
        placing = {"replica_assignment": replicas} if replicas else {"replication_factor": 1}
        self._admin.create_topics([NewTopic(name, partitions, config=_dotted(config), **placing)])[
            name
        ].result()
        self._wait_for_leaders(name, partitions)
        return name

    def delete_topic(self, topic):
        self._admin.delete_topics([topic])[topic].result()
        wait_for(lambda: topic not in self._admin.list_topics(timeout=PATIENCE).topics, what=f"{topic} to go")

    def delete_records(self, topic, partition, before):
        from confluent_kafka import TopicPartition

        (deletion,) = self._admin.delete_records([TopicPartition(topic, partition, before)]).values()
        deletion.result()

    def add_partitions(self, topic, total):
        from confluent_kafka.admin import NewPartitions

        self._admin.create_partitions([NewPartitions(topic, total)])[topic].result()
        self._wait_for_leaders(topic, total)

    def produce(self, topic, values, keys=None, headers=None, partitions=None, timestamps=None, **settings):
        """Send values (bytes, dicts, or None for a tombstone) and wait until the broker has them all.

        `keys`, `headers`, `partitions` and `timestamps` (milliseconds) hold one item per value. Other
        keywords are librdkafka settings, such as `compression_type="zstd"`.
        """
        from confluent_kafka import Producer

        failures = []
        producer = Producer(
            self._client_settings()
            | {"enable.idempotence": False, "max.in.flight": 1, "partitioner": "murmur2_random"}
            | {"delivery.report.only.error": True, "on_delivery": lambda error, _: failures.append(error)}
            | {"queue.buffering.max.messages": 0, "retry.backoff.ms": 20}
            | _dotted(settings)
        )
        given = {"key": keys, "headers": headers, "partition": partitions, "timestamp": timestamps}
        given = {name: items for name, items in given.items() if items is not None}
        extras = zip(*given.values(), strict=False) if given else itertools.repeat(())
        for value, extra in zip(values, extras, strict=False):
            payload = json.dumps(value).encode() if isinstance(value, dict) else value
            producer.produce(topic, payload, **dict(zip(given, extra, strict=True)))
        if producer.flush(PATIENCE) or failures:
            raise RuntimeError(f"Some records were not delivered: {failures[:1]}")


class Broker(Kafka):
    """A further, small broker in the cluster of a running `Kafka`, which stays its controller."""

    def __init__(self, first, node, **settings):
        super().__init__(**settings)
        self._cluster = first._cluster
        listener = f"PLAINTEXT://{self.bootstrap}"
        self.settings |= {
            "process_roles": "broker",
            "node_id": node,
            "listeners": listener,
            "advertised_listeners": listener,
            "controller_quorum_bootstrap_servers": first._controller,
            "log_cleaner_threads": 1,
            "num_io_threads": 2,
            "num_network_threads": 1,
        }

    def _format(self):
        self._java = [word.replace("-Xmx512m", "-Xmx192m") for word in self._java]
        self.data.mkdir()
        identity = f"version=1\ncluster.id={self._cluster}\nnode.id={self.settings['node_id']}\n"
        (self.data / "meta.properties").write_text(identity)


def _dotted(settings):
    return {name.replace("_", "."): str(value) for name, value in settings.items()}


def _led(topic):
    return all(partition.leader >= 0 for partition in topic.partitions.values())


@contextlib.contextmanager
def apicurio():
    """Runs Apicurio's schema registry in memory, and gives its address for Confluent's protocol."""
    jar = next(_cached(f"apicurio-{APICURIO_VERSION}", _fetch_apicurio).glob("*-runner.jar"))
    port = free_port()
    url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
    settings = {
        "http.host": "127.0.0.1",
        "http.port": port,
        "oidc.enabled": "false",
        "oidc.tenant-enabled": "false",
    }
    command = [*JAVA, *(f"-Dquarkus.{name}={value}" for name, value in settings.items()), "-jar", jar]
    with tempfile.TemporaryDirectory() as scratch:
        process = _start(command, Path(scratch, "log"), lambda: get(f"{url}/subjects"), cwd=scratch)
        try:
            yield url
        finally:
            process.kill()
            process.wait()


@contextlib.contextmanager
def _serve(name, config, storage_flag, *flags):
    address = f"127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "config.yml")
        file.write_text(json.dumps(config))
        command = [program(name), f"--config.file={file}", f"--web.listen-address={address}"]
        command += [f"{storage_flag}={scratch}/data", *flags]
        process = _start(command, Path(scratch, "log"), lambda: get(f"http://{address}/-/ready"))
        try:
            yield address
        finally:
            process.kill()
            process.wait()


def prometheus(targets, rule_files=(), alertmanager=None, interval="1s"):
    """A context manager that scrapes `targets` (host:port) as the job "streamfair" and gives its address."""
    config = {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "rule_files": [str(Path(file).resolve()) for file in rule_files],
        "scrape_configs": [{"job_name": "streamfair", "static_configs": [{"targets": list(targets)}]}],
    }
    if alertmanager:
        config["alerting"] = {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]}
    return _serve("prometheus", config, "--storage.tsdb.path")


def alertmanager(config):
    """A context manager that runs Alertmanager on a config (a dict), unclustered, and gives its address."""
    return _serve("prometheus-alertmanager", config, "--storage.path", "--cluster.listen-address=")


def query(address, expression, moment=None):
    """Evaluate PromQL, by default for now, as a list of (labels, value)."""
    parameters = urllib.parse.urlencode({"query": expression, "time": moment or time.time()})
    answer = json.loads(get(f"http://{address}/api/v1/query?{parameters}"))
    return [(series["metric"], float(series["value"][1])) for series in answer["data"]["result"]]


def moment_when(address, expression):
    """Wait for a scrape at which the PromQL has a result, and give its time for further queries.

    A later scrape that takes longer than the interval leaves its target without any series until the next.
    """

    def moment():
        scraped = query(address, "min(timestamp(up))")
        return scraped and query(address, expression, scraped[0][1]) and scraped[0][1]

    return wait_for(moment, what=expression)
