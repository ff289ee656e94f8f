"""A real S3 server on loopback, behind a proxy that can go down or add latency.

It is SeaweedFS if `weed` is on the PATH, and otherwise moto's server.
"""

import contextlib
import math
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

BUCKET = "runs"
KEY = "dummy-key"
SECRET = "a-secret-that-must-not-show"


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [held.getsockname()[1] for held in sockets]


def _server_command(folder, port, others):
    if not shutil.which("weed"):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    names = [
        f"{service}.port{kind}"
        for service in ("master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = [
        f"-{name}={other}" for name, other in zip([*names, "s3.port.grpc"], others, strict=True)
    ]
    local = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
    sizes = ["-volume.max=50", "-master.volumeSizeLimitMB=256"]
    return ["weed", "server", f"-dir={folder}", "-s3", f"-s3.port={port}", *local, *sizes, *ports]


class Proxy(socketserver.ThreadingTCPServer):
    """Forwards connections. While `down` is set, it drops them instead."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.target = ("127.0.0.1", port)
        self.down, self.latency, self.dropped, self.requests = False, 0.0, 0, []
        self.upload_bytes_a_second = math.inf
        self.options = {
            "endpoint": f"http://127.0.0.1:{self.server_address[1]}",
            "region": "us-east-1",
            "access_key_id": KEY,
            "secret_access_key": SECRET,
        }


class _Forwarder(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.target) as upstream:
            back = threading.Thread(target=self.pump, args=(upstream, self.request), daemon=True)
            back.start()
            self.pump(self.request, upstream)
            back.join()

    def pump(self, source, sink):
        proxy = self.server
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**20):
                if proxy.down:
                    proxy.dropped += 1
                    break
                if source is self.request and data.startswith(
                    (b"GET /", b"PUT /", b"HEAD /", b"POST /", b"DELETE /")
                ):
                    proxy.requests.append(data.partition(b"\r\n\r\n")[0].decode())
                    time.sleep(proxy.latency)
                if source is self.request:
                    time.sleep(len(data) / proxy.upload_bytes_a_second)
                sink.sendall(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def _wait_until_it_stores(port, server):
    client = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=f"http://127.0.0.1:{port}",
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=Config(proxies={}, retries={"total_max_attempts": 1}),
    )
    deadline = time.monotonic() + 90
    while True:
        try:
            if not client.list_buckets().get("Buckets"):
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="probe", Body=b"x" * 5000)
            return
        except (BotoCoreError, ClientError):
            if server.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.2)


@contextlib.contextmanager
def object_store(folder):
    """Yields a `Proxy`, whose `options` reach the bucket through it."""
    port, *others = _free_ports(8)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")}
    environment |= {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    environment["AWS_EC2_METADATA_DISABLED"] = "true"
    with open(folder / "server.log", "w") as log:
        server = subprocess.Popen(
            _server_command(folder, port, others), stdout=log, stderr=log, env=environment
        )
    try:
        _wait_until_it_stores(port, server)
        with Proxy(port) as proxy:
            threading.Thread(target=proxy.serve_forever, daemon=True).start()
            try:
                yield proxy
            finally:
                proxy.shutdown()
    finally:
        server.kill()
        server.wait()
