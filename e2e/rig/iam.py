"""Turns the mock cloud's call log into the checks that IAM would make, and has a simulator decide them.

The resources and condition keys are those of AWS's Service Authorization Reference. The simulator has
its own copy of that, and fails on an action, a resource or a key that does not fit it.
"""

import functools
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from e2e.rig.cloud import MockCloud
from e2e.rig.tools import Json, need, run, shell

ACCOUNT = "123456789012"
# The key behind every alias.
KMS_KEY = f"arn:aws:kms:us-east-1:{ACCOUNT}:key/1234abcd-12ab-34cd-56ef-1234567890ab"
LICENCE = f"arn:aws:license-manager:us-east-1:{ACCOUNT}:license-configuration:lic-0"
# The parameters of a launch that name an existing resource, and its type.
NAMED_IN_A_LAUNCH = {
    r"ImageId": "image",
    r"KeyName": "key-pair",
    r".*SubnetId": "subnet",
    r".*SecurityGroupId\.\d+": "security-group",
    r".*\.SnapshotId": "snapshot",
    r"Placement\.Group(Name|Id)": "placement-group",
    r".*\.CapacityReservationId": "capacity-reservation",
}
Tags = dict[str, str]


@dataclass(frozen=True, order=True)
class Check:
    """One action on one resource. A request is allowed if all of its checks are."""

    action: str
    resource: str
    context: tuple[tuple[str, str], ...] = ()
    # The keys of the tags that the request sets or removes.
    changed_keys: tuple[str, ...] = field(default=(), kw_only=True)
    # The resource is a VM that no vmdriver launched, or an interface that existed before its VM.
    foreign: bool = field(default=False, kw_only=True)

    @staticmethod
    def of(
        action: str,
        resource: str,
        context: Tags | None = None,
        foreign: bool = False,
        changed_keys: Iterable[str] = (),
    ) -> "Check":
        """Blanks random ids, and renames each conformance case's cluster to "demo", so that equal checks merge."""

        def plain(text: str) -> str:
            return re.sub(r"\b[0-9a-f]{16,}\b", "0", re.sub(r"conformance-[0-9a-f]{17}", "demo", text))

        pairs = sorted((plain(key), plain(value)) for key, value in (context or {}).items())
        keys = tuple(sorted(map(plain, changed_keys)))
        return Check(action, plain(resource), tuple(pairs), foreign=foreign, changed_keys=keys)


def ec2_arn(kind: str, name: str = "new") -> str:
    return f"arn:aws:ec2:us-east-1:{'' if kind in ('image', 'snapshot') else ACCOUNT}:{kind}/{name}"


def tag_keys(prefix: str, tags: Tags) -> Tags:
    return {f"{prefix}/{key}": value for key, value in tags.items()}


def checks_of(cloud: MockCloud) -> set[Check]:
    """The checks of every request that the cloud has received."""
    calls = cloud.send("GET", "calls")
    counts = cloud.send("GET", "counts")
    assert len(calls) == sum(sum(it.values()) for it in counts.values()), "the call log has overflowed"
    vms = {vm["id"]: vm for vm in cloud.vms()}
    return {check for call in calls for check in checks_of_call(call["action"], call["parameters"], vms)}


def checks_of_call(action: str, parameters: Tags, vms: dict[str, Json]) -> Iterator[Check]:
    def on_vm(vm: Json) -> Check:
        tags = tag_keys("aws:ResourceTag", vm["tags"])
        return Check.of(f"ec2:{action}", ec2_arn("instance", vm["id"]), tags, foreign=not vm["token"])

    match action:
        case "RunInstances":
            yield from checks_of_launch(parameters)
        case "TerminateInstances" | "GetConsoleOutput":
            yield from (on_vm(vms[vm_id]) for vm_id in values(parameters, r"InstanceId(\.\d+)?"))
        case "ModifyNetworkInterfaceAttribute" | "AssignIpv6Addresses":
            wanted = parameters["NetworkInterfaceId"]
            vm, nic = next((vm, it) for vm in vms.values() for it in vm["interfaces"] if it["id"] == wanted)
            arn, tags = ec2_arn("network-interface", wanted), tag_keys("aws:ResourceTag", nic["tags"])
            yield Check.of(f"ec2:{action}", arn, tags, foreign=nic["existing"] or not vm["token"])
            if action == "ModifyNetworkInterfaceAttribute":
                yield on_vm(vm)
        case "CreateTags" | "DeleteTags":
            keys = values(parameters, r"Tag\.\d+\.Key")
            for wanted in values(parameters, r"ResourceId\.\d+"):
                vm, kind, tags = tagged_resource(wanted, vms)
                yield tag_change(f"ec2:{action}", ec2_arn(kind, wanted), tags, keys, foreign=not vm["token"])
        case "GetParameter":
            name = parameters["Name"].lstrip("/")
            yield Check.of("ssm:GetParameter", f"arn:aws:ssm:us-east-1:{ACCOUNT}:parameter/{name}")
        case "AssumeRole":
            yield Check.of("sts:AssumeRole", re.sub(r"\d{12}(?=:role/)", ACCOUNT, parameters["RoleArn"]))
        case "GetCallerIdentity" | "AssumeRoleWithWebIdentity":
            pass  # AWS consults no policy of the caller's for these.
        case _:
            assert action.startswith("Describe"), f"say here what IAM checks for {action}"
            yield Check.of(f"ec2:{action}", "*")


def tagged_resource(wanted: str, vms: dict[str, Json]) -> tuple[Json, str, Tags]:
    """The VM that is or has the resource with this id, the resource's type, and its tags."""
    for vm in vms.values():
        parts = {"instance": [vm], "volume": vm["volumes"], "network-interface": vm["interfaces"]}
        for kind, resources in parts.items():
            for resource in resources:
                if resource["id"] == wanted:
                    return vm, kind, resource["tags"]
    raise AssertionError(f"no VM has {wanted}")


def tag_change(action: str, arn: str, has: Tags, keys: list[str], foreign: bool = False) -> Check:
    """A CreateTags or DeleteTags of `keys`, on a resource that `has` these tags."""
    context = tag_keys("aws:ResourceTag", has)
    if action == "ec2:CreateTags":
        context |= tag_keys("aws:RequestTag", dict.fromkeys(keys, "x"))
    return Check.of(action, arn, context, foreign=foreign, changed_keys=keys)


def checks_of_launch(parameters: Tags) -> Iterator[Check]:
    launch = "ec2:RunInstances"
    tags = tags_of_launch(parameters)
    existing = values(parameters, r".*\.NetworkInterfaceId")
    created = {"instance", "volume", *tags}
    if len(values(parameters, r"NetworkInterface\.\d+\.DeviceIndex")) > len(existing):
        created.add("network-interface")

    for kind in created:
        context = tag_keys("aws:RequestTag", tags.get(kind, {}))
        yield Check.of(launch, ec2_arn(kind), context)
        if context:
            yield Check.of("ec2:CreateTags", ec2_arn(kind), context | {"ec2:CreateAction": "RunInstances"})
    for interface in existing:
        yield Check.of(launch, ec2_arn("network-interface", interface), foreign=True)
    for pattern, kind in NAMED_IN_A_LAUNCH.items():
        yield from (Check.of(launch, ec2_arn(kind, name)) for name in values(parameters, pattern))
    yield from (Check.of(launch, group) for group in values(parameters, r".*ResourceGroupArn"))
    # The request does not show whether its image has a licence configuration, so assume that it has.
    yield Check.of(launch, LICENCE)

    if values(parameters, r"IamInstanceProfile\..*"):
        role = f"arn:aws:iam::{ACCOUNT}:role/nodes"
        yield Check.of("iam:PassRole", role, {"iam:PassedToService": "ec2.amazonaws.com"})
    if values(parameters, r".*\.KmsKeyId"):
        via_ec2 = {"kms:ViaService": "ec2.us-east-1.amazonaws.com"}
        uses = ["Decrypt", "DescribeKey", "GenerateDataKeyWithoutPlaintext", "ReEncryptFrom", "ReEncryptTo"]
        yield from (Check.of(f"kms:{use}", KMS_KEY, via_ec2) for use in uses)
        yield Check.of("kms:CreateGrant", KMS_KEY, via_ec2 | {"kms:GrantIsForAWSResource": "true"})


def tags_of_launch(parameters: Tags) -> dict[str, Tags]:
    """The tags for each type of resource."""
    tags: dict[str, Tags] = {}
    for name, key in parameters.items():
        if tag := re.fullmatch(r"((TagSpecification\.\d+)\.Tag\.\d+)\.Key", name):
            kind = parameters[f"{tag[2]}.ResourceType"]
            tags.setdefault(kind, {})[key] = parameters.get(f"{tag[1]}.Value", "")
    return tags


def values(parameters: Tags, name_pattern: str) -> list[str]:
    return [value for name, value in parameters.items() if re.fullmatch(name_pattern, name)]


@functools.cache
def simulator_modules() -> str:
    need("need node nodejs")
    return shell("iam_simulator_modules")


def allowed(policy: Json, checks: Iterable[Check]) -> set[Check]:
    """Those of the checks that pass, for a role that has only this policy."""
    ordered = sorted(checks)
    simulations = json.dumps([simulation(policy, check) for check in ordered])
    verdicts = run("node", "e2e/rig/simulate-iam.cjs", stdin=simulations, NODE_PATH=simulator_modules())
    return {check for check, passes in zip(ordered, json.loads(verdicts), strict=True) if passes}


def simulation(policy: Json, check: Check) -> Json:
    context: Json = dict(check.context)
    if check.changed_keys:
        context["aws:TagKeys"] = check.changed_keys
    result: Json = {
        "request": {
            "principal": f"arn:aws:iam::{ACCOUNT}:role/vmdriver",
            "action": check.action,
            "resource": {"resource": check.resource, "accountId": ACCOUNT},
            "contextVariables": context,
        },
        "identityPolicies": [{"name": "vmdriver", "policy": policy}],
        "serviceControlPolicies": [],
        "resourceControlPolicies": [],
    }
    # A key and a role need a policy of their own. This one leaves the decision to the caller's policy.
    if check.action.startswith(("kms:", "sts:")):
        statement = {"Effect": "Allow", "Principal": {"AWS": f"arn:aws:iam::{ACCOUNT}:root"}, "Action": "*"}
        result["resourcePolicy"] = {"Version": "2012-10-17", "Statement": [statement | {"Resource": "*"}]}
    return result
