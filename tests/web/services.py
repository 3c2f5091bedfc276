"""Redis, PostgreSQL and an S3-compatible server, each on loopback with a temporary data directory."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import psutil
import psycopg
import redis
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.conftest import require_program
from tests.web.harness import find_free_port, kill_tree, wait_for


class Service:
    """A server that can be stopped and started again. `variables` point Gymdeck at it."""

    user = None
    not_ready_errors = ()

    def __init__(self):
        self.port = find_free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="gymdeck-service-"))
        self.process = None

    def __enter__(self):
        try:
            self.prepare_directory()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.directory)

    def prepare_directory(self):
        pass

    def start(self):
        with (self.directory / "output.log").open("a") as log:
            self.process = psutil.Popen(
                self.build_command(), cwd=self.directory, stdout=log, stderr=log, user=self.user
            )
        wait_for(self._is_ready)

    def _is_ready(self):
        assert self.process.poll() is None, (self.directory / "output.log").read_text()
        with suppress(*self.not_ready_errors):
            self.check_connection()
            return True

    def stop(self):
        if self.process:
            kill_tree(self.process)

    @contextmanager
    def simulate_outage(self):
        self.stop()
        try:
            yield
        finally:
            self.start()


class Redis(Service):
    """Redis without persistence, so a restart empties it."""

    not_ready_errors = (redis.ConnectionError,)

    def build_command(self):
        return [
            require_program("redis-server"),
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--save",
            "",
        ]

    def create_client(self):
        return redis.Redis("127.0.0.1", self.port)

    def check_connection(self):
        self.create_client().ping()

    @property
    def variables(self):
        return {"GYMDECK_BROKER_URL": f"redis://127.0.0.1:{self.port}/0"}


class Postgres(Service):
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    not_ready_errors = (psycopg.OperationalError,)

    @staticmethod
    def find_program(name):
        bin_directory = subprocess.check_output([require_program("pg_config"), "--bindir"], text=True).strip()
        return require_program(f"{bin_directory}/{name}")

    def prepare_directory(self):
        if self.user:
            shutil.chown(self.directory, self.user)
        command = [
            self.find_program("initdb"),
            "data",
            "--username=gymdeck",
            "--auth=trust",
            "--no-sync",
            "-E",
            "UTF8",
        ]
        subprocess.run(command, cwd=self.directory, user=self.user, check=True, capture_output=True)

    def build_command(self):
        return [
            self.find_program("postgres"),
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
            "-F",
        ]

    def get_url(self, database="postgres"):
        return f"postgresql://gymdeck@127.0.0.1:{self.port}/{database}"

    def check_connection(self):
        psycopg.connect(self.get_url()).close()

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGINT)
            self.process.wait()

    @property
    def variables(self):
        return {"GYMDECK_DATABASE_URL": self.get_url()}


class S3(Service):
    """SeaweedFS."""

    not_ready_errors = (BotoCoreError, ClientError)
    bucket, key, secret = "gymdeck", "test-key", "test-secret"

    def prepare_directory(self):
        credentials = [{"accessKey": self.key, "secretKey": self.secret}]
        identity = {
            "name": "tests",
            "credentials": credentials,
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self.directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        port_options = ("master.port", "volume.port", "filer.port")
        grpc = (f"{name}.grpc" for name in (*port_options, "s3.port"))
        self.ports = {name: find_free_port() for name in (*port_options, *grpc)} | {"s3.port": self.port}

    def build_command(self):
        return [
            require_program("weed"),
            *("server", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", f"-dir={self.directory}"),
            *(
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                "-master.peers=none",
                "-master.telemetry=false",
            ),
            *("-master.volumeSizeLimitMB=2048", "-volume.max=32", "-volume.minFreeSpace=0"),
            *(f"-{name}.localSocket={self.directory}/{name}.sock" for name in ("filer", "s3")),
            *(f"-{name}={port}" for name, port in self.ports.items()),
        ]

    def create_client(self):
        return boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{self.port}",
            aws_access_key_id=self.key,
            aws_secret_access_key=self.secret,
            region_name="us-east-1",
            config=Config(retries={"total_max_attempts": 1}, defaults_mode="standard"),
        )

    def check_connection(self):
        client = self.create_client()
        if not client.list_buckets().get("Buckets"):
            client.create_bucket(Bucket=self.bucket)
        client.put_object(Bucket=self.bucket, Key="probe", Body=b"ready")

    def list_keys(self, prefix):
        listing = self.create_client().list_objects_v2(Bucket=self.bucket, Prefix=prefix)
        return {entry["Key"] for entry in listing.get("Contents", [])}

    @property
    def variables(self):
        return {
            "GYMDECK_S3_BUCKET": self.bucket,
            "GYMDECK_S3_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
