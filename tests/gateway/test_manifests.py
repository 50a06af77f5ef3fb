"""What can be checked of the Kubernetes manifests without a cluster."""

import re
import shlex
import shutil
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from safekv.gateway.app import create_app
from safekv.settings import load_settings
from tiers.rules.rule_set import RuleSet

FOLDER = Path(__file__).parents[2] / "configs/deploy/kubernetes"
KUBERNETES_VERSION = "1.32"


def read(name):
    return list(yaml.safe_load_all((FOLDER / name).read_text()))


(KUSTOMIZATION,) = read("kustomization.yaml")
OBJECTS = {
    (one["kind"], one["metadata"]["name"]): one
    for name in KUSTOMIZATION["resources"]
    for document in read(name)
    for one in document.get("items", [document])
}
RAY = OBJECTS.pop(("RayCluster", "safekv-ray"))["spec"]
PODS = {
    "head": RAY["headGroupSpec"]["template"],
    **{group["groupName"]: group["template"] for group in RAY["workerGroupSpecs"]},
    "detector": OBJECTS["Deployment", "safekv-detector"]["spec"]["template"],
    "gateway": OBJECTS["Deployment", "safekv-gateway"]["spec"]["template"],
}
LABELS = {name: pod["metadata"]["labels"] for name, pod in PODS.items()} | {
    "engine": {"app.kubernetes.io/component": "engine"},
    "KServe engine": {
        "app.kubernetes.io/component": "llminferenceservice-workload",
        "app.kubernetes.io/part-of": "llminferenceservice",
    },
    "stranger": {},
}
POLICIES = [one["spec"] for (kind, _), one in OBJECTS.items() if kind == "NetworkPolicy"]


def container(pod):
    (only,) = PODS[pod]["spec"]["containers"]
    return only


def settings_in(pod, root, monkeypatch):
    """Read from the file that the pod's command names, with its mounts and its environment."""
    files = {one["name"]: one["files"] for one in KUSTOMIZATION["configMapGenerator"]}
    volumes = {one["name"]: one for one in PODS[pod]["spec"]["volumes"]}
    for mount in container(pod)["volumeMounts"]:
        for file in files.get(volumes[mount["name"]].get("configMap", {}).get("name"), ()):
            path, name = root / mount["mountPath"][1:], Path(file).name
            target = path if mount.get("subPath") == name else path / name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(FOLDER / file, target)
    for variable in container(pod)["env"]:
        monkeypatch.setenv(variable["name"], variable["name"] * 8)
    words = shlex.split(" ".join(container(pod)["command"] + container(pod).get("args", [])))
    return load_settings(root / words[words.index("--config") + 1][1:])


def ports(pod):
    return {port["name"]: port["containerPort"] for port in container(pod)["ports"]}


def mounts(pod):
    return {mount["name"]: mount["mountPath"] for mount in container(pod)["volumeMounts"]}


def selects(selector, pod):
    allowed = {key: [value] for key, value in selector.get("matchLabels", {}).items()}
    allowed |= {term["key"]: term["values"] for term in selector.get("matchExpressions", ())}
    return all(LABELS[pod].get(key) in values for key, values in allowed.items())


def admits(pod, direction, other, port):
    """For two pods of one namespace."""
    policies = [
        policy
        for policy in POLICIES
        if selects(policy["podSelector"], pod) and direction.title() in policy["policyTypes"]
    ]
    for rule in (rule for policy in policies for rule in policy.get(direction, ())):
        peers = rule.get("from") or rule.get("to") or [{"podSelector": {}}]
        local = [peer["podSelector"] for peer in peers if "namespaceSelector" not in peer]
        is_open = "ports" not in rule or any(one["port"] == port for one in rule["ports"])
        if is_open and any(selects(selector, other) for selector in local):
            return True
    return not policies


def test_the_manifests_fit_the_schemas():
    # KubeRay's schema is not among these, so its pods are checked on their own.
    pods = ({"apiVersion": "v1", "kind": "Pod", **pod} for pod in PODS.values())
    for one in [*OBJECTS.values(), *pods]:
        kubernetes_validate.validate(one, KUBERNETES_VERSION, strict=True)


def test_the_detectors_settings_and_rules_load(tmp_path, monkeypatch):
    whole = settings_in("detector", tmp_path, monkeypatch)
    settings = whole.detector
    assert RuleSet.load(settings.tier1).first_match("My card is 4111 1111 1111 1111.")
    link_port = int(settings.listen.rpartition(":")[2])
    assert ports("detector") == {"link": link_port, "admin": settings.admin.port}
    assert settings.ray.address == f"safekv-ray-head-svc:{ports('head')['gcs-server']}"
    assert f"--address={settings.ray.address} " in container("detector")["args"][0]
    assert settings.audit.folder.is_relative_to(mounts("detector")["audit"])
    assert whole.state_dir.is_relative_to(mounts("detector")["state"])
    assert whole.gateway.keys_file.parent == tmp_path / mounts("detector")["keys"][1:]
    volumes = {one["name"]: one for one in PODS["detector"]["spec"]["volumes"]}
    claim = volumes["state"]["persistentVolumeClaim"]["claimName"]
    assert ("PersistentVolumeClaim", claim) in OBJECTS


def test_the_gateways_settings_load(tmp_path, monkeypatch):
    settings = settings_in("gateway", tmp_path, monkeypatch).gateway
    assert ports("gateway") == {"http": settings.port}
    mounted = tmp_path / mounts("gateway")["keys"][1:]
    mounted.mkdir()
    (mounted / "keys.json").write_text('{"version": 1, "keys": []}')
    create_app(settings)


def test_the_manual_makes_every_secret_that_a_pod_needs():
    manual = (FOLDER.parents[2] / "docs/deployment.md").read_text()
    sources = [one.get("valueFrom", {}) for pod in PODS for one in container(pod)["env"]]
    needed = {source["secretKeyRef"]["key"] for source in sources if "secretKeyRef" in source}
    assert set(re.search(r"for name in (.*)\n +do ", manual)[1].split()) == needed


@pytest.mark.parametrize(
    ("target", "port", "callers"),
    [
        ("gateway", 8080, {"engine", "KServe engine", "stranger"}),
        ("engine", 8000, {"KServe engine", "gateway", "detector", "head", "cpu", "gpu"}),
        ("engine", 5600, {"KServe engine"}),
        ("detector", 5570, {"engine", "KServe engine", "head", "cpu", "gpu"}),
        ("detector", 8081, {"head", "cpu", "gpu"}),
        ("head", 6379, {"detector", "cpu", "gpu"}),
        ("KServe engine", 8000, {"engine", "gateway", "detector", "head", "cpu", "gpu"}),
        ("stranger", 8000, set()),
    ],
)
def test_who_can_reach_whom(target, port, callers):
    assert callers == {
        pod
        for pod in LABELS.keys() - {target}
        if admits(pod, "egress", target, port) and admits(target, "ingress", pod, port)
    }
