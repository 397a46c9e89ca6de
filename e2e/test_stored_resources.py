"""Today's CRDs store the custom resources of earlier formats whole. See testdata/formats/README.md."""

import json

import pytest
import yaml

from e2e.rig.api_server import ApiServer
from e2e.rig.kube import name_of, resource_of
from e2e.rig.tools import ROOT, read
from e2e.rig.waits import eventually

# No enum in the stored schemas has more values than this.
VARIANTS = 6


def example(schema, variant):
    """A value that fits the schema and sets every field. The variants cover every value of each enum."""
    if "enum" in schema:
        values = [value for value in schema["enum"] if value is not None]
        assert len(values) <= VARIANTS
        return values[variant % len(values)]
    if schema.get("x-kubernetes-int-or-string"):
        return [1, "25%"][variant % 2]
    match schema["type"]:
        case "object" if "additionalProperties" in schema:
            return {"key": example(schema["additionalProperties"], variant)}
        case "object":
            return {key: example(part, variant) for key, part in schema["properties"].items()}
        case "array":
            return [example(schema["items"], variant)]
        case "boolean":
            return variant % 2 == 0
        case "integer":
            # A new lower limit would refuse the smallest value that the old schema allowed.
            return int(schema.get("minimum", 0)) + variant
        case "string" if schema.get("format") == "date-time":
            return "2026-01-02T03:04:05Z"
        case _:
            return "text"


def examples(crd):
    (version,) = crd["spec"]["versions"]
    fields = version["schema"]["openAPIV3Schema"]["properties"]
    for variant in range(VARIANTS):
        yield {
            "apiVersion": f"{crd['spec']['group']}/{version['name']}",
            "kind": crd["spec"]["names"]["kind"],
            "metadata": {"name": f"every-field-{variant}"},
            "spec": example(fields["spec"], variant),
            "status": example(fields["status"], variant),
        }


def losses(written, stored, path):
    """The places where `stored` lacks or differs from `written`. A default that was added is no loss."""
    if isinstance(written, dict) and isinstance(stored, dict):
        for key, value in written.items():
            yield from losses(value, stored.get(key), f"{path}.{key}")
    elif isinstance(written, list) and isinstance(stored, list) and len(written) == len(stored):
        for index, value in enumerate(written):
            yield from losses(value, stored[index], f"{path}[{index}]")
    elif written != stored:
        yield f"{path}: wrote {written!r}, and read {stored!r}"


def path_of(resource):
    return f"{resource_of(resource['kind'])}/{name_of(resource)}"


def write_status(kube, resource):
    return kube.patch(f"{path_of(resource)}/status", status=resource.get("status", {}))


def upgrade(kube):
    """Installs today's CRDs with an extra default, which shows when the API server has begun to use them."""
    for file in "deploy/crds.yaml", "deploy/cluster-api/crds.yaml":
        for crd in yaml.safe_load_all(read(file)):
            schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
            schema["properties"]["upgraded"] = {"type": "boolean", "default": True}
            if old := kube.get(path_of(crd)):
                kube.send("PUT", path_of(crd), old | {"spec": crd["spec"]})


@pytest.mark.parametrize("folder", sorted(ROOT.glob("testdata/formats/*/")), ids=lambda folder: folder.name)
def test_todays_crds_store_an_earlier_format_whole(processes, folder):
    server = ApiServer(processes)
    kube = server.kube
    old_crds = [json.loads(line) for line in (folder / "crds.jsonl").read_text().splitlines()]
    for crd in old_crds:
        kube.send("POST", "customresourcedefinitions", crd)
    server.wait_for_crds()

    # These could never launch, so today's rules refuse them as new objects. Once stored they must stay writable.
    made_up = [resource for crd in old_crds for resource in examples(crd)]
    for resource in made_up:
        kube.send("POST", resource_of(resource["kind"]), resource)
        write_status(kube, resource)
    upgrade(kube)
    eventually("today's CRDs", lambda: all(kube.get(path_of(it)).get("upgraded") for it in made_up))
    for resource in made_up:
        if resource["kind"] == "MachinePool":
            resource["spec"]["replicas"] += 1
        kube.patch(path_of(resource), metadata={"labels": {"written": "again"}}, spec=resource["spec"])

    # These were written by the old programs. A restore creates them under today's CRDs.
    files = [folder / "resources.json", *folder.glob("cluster-api.json")]
    items = [item for file in files for item in json.loads(file.read_text())["items"]]
    ours = {f"{crd['spec']['group']}/{crd['spec']['versions'][0]['name']}" for crd in old_crds}
    real = [item for item in items if item["apiVersion"] in ours]
    assert real
    for resource in real:
        for assigned in "namespace", "uid", "creationTimestamp", "generation":
            resource["metadata"].pop(assigned, None)
        kube.send("POST", resource_of(resource["kind"]), resource)
        write_status(kube, resource)

    assert [loss for it in made_up + real for loss in losses(it, kube.get(path_of(it)), path_of(it))] == []
