"""schemathesis over the server's own OpenAPI document."""

import json
import subprocess
import sys
import tempfile

from benchmarks.robustness.load import Load, started
from benchmarks.robustness.wire import TOKEN

# Not positive_data_acceptance, as no schema can say which shapes fit each other; nor negative_data_rejection, as the
# server also reads what people type, such as "1" for an axis.
_CHECKS = [
    *("not_a_server_error", "status_code_conformance", "content_type_conformance", "response_schema_conformance"),
    *("response_headers_conformance", "unsupported_method", "use_after_free", "ensure_resource_availability"),
]
_HANG_SECONDS = 60


def run(examples=25, seed=1, parts=("",), phases="examples,coverage,fuzzing,stateful"):
    """Each of `parts` is a pattern for the paths of one run of schemathesis."""
    # The limit on work is low, so that a request for more memory than there is meets that first.
    with started("--max-work", 2**24) as server:
        load = Load(server, seed)
        for part in parts:
            if complaint := one_part(server, part, examples, seed, phases):
                load.fail(complaint)
        lines = [json.loads(line) for line in server.log.splitlines() if line.startswith("{")]
        for line in lines:
            if "status" in line:
                load.sent += 1
                load.counts[str(line["status"])] += 1
        paths = server.http.get("/openapi.json").json()["paths"]
        return load.result() | {"operations": sum(map(len, paths.values())), "examples": examples}


def one_part(server, part, examples, seed, phases):
    options = {
        "header": f"Authorization: Bearer {TOKEN}",
        "checks": ",".join(_CHECKS),
        "include-path-regex": part or ".",
        "phases": phases,
        "max-examples": examples,
        "seed": seed,
        "request-timeout": _HANG_SECONDS,
        "generation-database": "none",
        "suppress-health-check": "all",
        "warnings": "off",
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += [f"--{name}={value}" for name, value in options.items()]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    return (done.stdout + done.stderr)[-20_000:] if done.returncode else None
