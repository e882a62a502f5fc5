"""Real server processes for the tests."""

import os
import subprocess
import sys
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

import farop

# Of the caller's own settings, only those that choose the device and its kernels reach a test's server.
_INHERITED = {"FAROP_DEVICE", "FAROP_KERNELS", "FAROP_STAGING"}


class Server:
    """Has .url, .process, .greeting (the lines that it printed) and .http, an httpx client on it."""

    def __init__(self, flags, log_path: Path, env=None, program=None):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("FAROP_") or k in _INHERITED}
        flags = [str(flag) for flag in flags]
        port = [] if "--port" in flags or "--uds" in flags else ["--port", "0"]
        self.log_path = log_path
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [*(program or [sys.executable, "-m", "farop_service"]), *port, "--exit-with-stdin", *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=inherited | (env or {}),
            )
        # The greeting comes in one write.
        self.greeting = self.process.stdout.read1().decode().splitlines()
        if not self.greeting:
            raise RuntimeError(f"the server ended with status {self.process.wait()}:\n{self.log}")
        self.url = self.greeting[0].rpartition(" ")[2].replace("0.0.0.0", "127.0.0.1")
        uds = self.url.removeprefix("unix://") if self.url.startswith("unix:") else None
        base_url = "http://localhost" if uds else self.url
        transport = httpx.HTTPTransport(uds=uds, verify=False)
        self.http = httpx.Client(base_url=base_url, transport=transport, timeout=120, trust_env=False)

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def client(self, **options):
        return farop.Client(self.url, **options)

    def metric(self, name, **labels):
        """The sum of the samples that have this name and these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").raise_for_status().text)
        samples = [sample for family in families for sample in family.samples]
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def stop(self):
        """Returns the exit status."""
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
        self.process.stdin.close()
        self.process.stdout.close()
        return self.process.wait()
