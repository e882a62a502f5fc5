"""The files in deploy/, against Kubernetes' schemas and against the server that they start."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from farop_service.settings import Settings

kubernetes = pytest.importorskip("kubernetes_validate")
yaml = pytest.importorskip("yaml")

ROOT = Path(__file__).parents[2]
DEPLOYMENT, SERVICE = yaml.safe_load_all((ROOT / "deploy/server.yaml").read_text())
RAY_CLUSTER = yaml.safe_load((ROOT / "deploy/ray-service.yaml").read_text())["spec"]["rayClusterConfig"]
TEMPLATES = {
    "server": DEPLOYMENT["spec"]["template"],
    "head": RAY_CLUSTER["headGroupSpec"]["template"],
    "worker": RAY_CLUSTER["workerGroupSpecs"][0]["template"],
}
VERSION = "1.34"


def locked(name):
    return dict(re.findall(r"^([\w.-]+)==(\S+)", (ROOT / f"deploy/{name}.lock").read_text(), re.MULTILINE))


def as_resource(template):
    return {"apiVersion": "v1", "kind": "PodTemplate", "template": template}


@pytest.mark.slow
@pytest.mark.parametrize("resource", [DEPLOYMENT, SERVICE, *map(as_resource, TEMPLATES.values())])
def test_resources_fit_kubernetes_strict_schemas(resource):
    kubernetes.validate(resource, VERSION, strict=True)


@pytest.mark.slow
def test_the_schemas_catch_a_misspelt_field():
    with pytest.raises(kubernetes.ValidationError, match="enableServiceLink"):
        kubernetes.validate(as_resource({"spec": {"containers": [], "enableServiceLink": True}}), VERSION, strict=True)


@pytest.mark.parametrize("name", TEMPLATES)
def test_pods_are_unprivileged_and_set_only_real_settings(name):
    pod = TEMPLATES[name]["spec"]
    variables = {variable["name"]: variable for variable in pod["containers"][0]["env"]}
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["enableServiceLinks"] is False
    assert "secretKeyRef" in variables["FAROP_TOKEN"]["valueFrom"]
    ours = {name.removeprefix("FAROP_").lower() for name in variables if name.startswith("FAROP_")}
    assert ours <= Settings.model_fields.keys()


def test_the_probes_pass_with_no_token_and_the_pod_outlasts_a_drain(server):
    pod = TEMPLATES["server"]["spec"]
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        path = pod["containers"][0][probe]["httpGet"]["path"]
        assert server.http.get(path, headers={"host": "farop.example"}).status_code == 200
    assert pod["terminationGracePeriodSeconds"] > Settings.model_fields["drain_timeout"].default


@pytest.mark.parametrize(("name", "extras"), [("server", ["server", "cpu"]), ("cluster", ["server", "cpu", "cluster"])])
def test_a_lock_satisfies_the_project(name, extras):
    project, pins = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"], locked(name)
    lines = project["dependencies"] + [line for extra in extras for line in project["optional-dependencies"][extra]]
    for wanted in map(Requirement, lines):
        pin = pins.get(canonicalize_name(wanted.name))
        assert pin and pin in wanted.specifier, f"run scripts/lock, for {wanted}"
    assert "://" not in (ROOT / f"deploy/{name}.lock").read_text()


def test_the_two_images_and_the_ray_service_agree_on_versions():
    assert locked("server").items() <= locked("cluster").items()
    assert RAY_CLUSTER["rayVersion"] == locked("cluster")["ray"]
