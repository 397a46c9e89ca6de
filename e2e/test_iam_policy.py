"""The policy of `vmdriver iam-policy`, judged by a third party's simulator of IAM.

The requests are those that the driver really sends during the conformance suite.
"""

import json
from fnmatch import fnmatch

import pytest

from e2e.rig.cloud import start_cloud, start_driver
from e2e.rig.iam import KMS_KEY, Check, allowed, checks_of, ec2_arn, tag_change, tag_keys
from e2e.rig.tools import Json, program, read, run

# The suite's other groups repeat the same requests, under faults and deadlines.
GROUPS = [
    *("lifecycle", "once", "spec", "steps", "listing", "isolation", "tags", "batches"),
    *("credentials", "validate", "choices", "diagnosis", "notices"),
]
# The flags that name what the suite's cases use.
NAMES = ["--assume-role=demo", "--ssm-parameter=/demo/*", f"--kms-key={KMS_KEY}"]
ON_A_VM_OR_INTERFACE = {
    "ec2:AssignIpv6Addresses",
    "ec2:GetConsoleOutput",
    "ec2:ModifyNetworkInterfaceAttribute",
    "ec2:TerminateInstances",
}
OTHER_SYSTEMS = {
    "a managed node group": {"kubernetes.io/cluster/demo": "owned", "eks:nodegroup-name": "system"},
    "another cluster's vmdriver": {"kubernetes.io/cluster/other": "owned", "vmdriver:spec": "0"},
    "a database with no tags": {},
}


def policy(*flags: str) -> Json:
    return json.loads(run(program("vmdriver"), "iam-policy", "--cluster=demo", "--node-role=nodes", *flags))


def has_too_many_tags(check: Check) -> bool:
    """Whether the VM's tags are those of the case that fills all 50."""
    return any(key.endswith("Tag/tag-47") for key, _ in check.context)


@pytest.fixture(scope="module")
def sent(module_processes):
    cloud = start_cloud(module_processes)
    driver = start_driver(module_processes, **cloud.variables)
    target = [f"--driver={driver}", f"--mock-cloud={cloud.url}"]
    filters = [f"--filter={group}/" for group in GROUPS]
    run(program("vmdriver"), "conformance", *target, *filters, "--max-wait=0s")
    return checks_of(cloud)


@pytest.fixture(scope="module")
def ordinary(sent):
    return {check for check in sent if not check.foreign and not has_too_many_tags(check)}


def test_every_ordinary_request_is_allowed(ordinary):
    assert ordinary - allowed(policy(*NAMES), ordinary) == set()


def test_the_policy_has_no_action_that_the_driver_does_not_use(ordinary):
    granted = {action for statement in policy(*NAMES)["Statement"] for action in statement["Action"]}
    unused = {it for it in granted if not any(fnmatch(check.action, it) for check in ordinary)}
    # No case validates a spec with a snapshot. Doctor sends that look-up, in the last test here.
    assert unused <= {"ec2:DescribeSnapshots"}


@pytest.mark.parametrize("owner", OTHER_SYSTEMS)
def test_the_same_requests_are_denied_on_another_systems_vm_or_interface(ordinary, owner):
    tags = tag_keys("aws:ResourceTag", OTHER_SYSTEMS[owner])
    theirs = {Check.of(it.action, it.resource, tags) for it in ordinary if it.action in ON_A_VM_OR_INTERFACE}
    assert {check.action for check in theirs} == ON_A_VM_OR_INTERFACE
    theirs.add(Check.of("ec2:RunInstances", ec2_arn("network-interface", "eni-0"), tags))
    assert allowed(policy(*NAMES), theirs) == set()
    assert allowed(json.loads(read("deploy/iam-policy.json")), theirs) == set()


def test_a_tag_cannot_claim_a_resource_outside_a_launch(ordinary):
    def outside_a_launch(check: Check) -> Check:
        context = {key: value for key, value in check.context if key != "ec2:CreateAction"}
        return Check.of(check.action, check.resource, context)

    claims = {outside_a_launch(check) for check in ordinary if "ec2:CreateAction" in dict(check.context)}
    assert claims and allowed(policy(*NAMES, "--allow-foreign"), claims) == set()


@pytest.mark.parametrize("action", ["ec2:CreateTags", "ec2:DeleteTags"])
def test_tags_change_only_on_its_own_resources_and_never_those_that_say_whose_they_are(action):
    def changes(has: dict[str, str], *key_lists: list[str]) -> set[Check]:
        arns = [ec2_arn(kind, "x-0") for kind in ("instance", "volume", "network-interface")]
        return {tag_change(action, arn, has, keys) for arn in arns for keys in key_lists}

    own = {"kubernetes.io/cluster/demo": "owned", "vmdriver:spec": "0"}
    # A DeleteTags that names no key removes every tag.
    of_ownership = [
        ["vmdriver:spec"],
        ["team", "kubernetes.io/cluster/demo"],
        ["kubernetes.io/cluster/b"],
        [],
    ]
    plain = changes(own, ["Name", "team"])
    theirs = {check for has in OTHER_SYSTEMS.values() for check in changes(has, ["team"], *of_ownership)}
    snapshot = tag_change(action, ec2_arn("snapshot", "snap-0"), own, ["team"])
    assert allowed(policy(), {*plain, *changes(own, *of_ownership), *theirs, snapshot}) == plain

    # The flag admits the cluster's foreign VMs, but none of them can be made to look like vmdriver's.
    foreign = OTHER_SYSTEMS["a managed node group"]
    forged = changes(foreign, *of_ownership, *([["VMDRIVER:SPEC"]] if action == "ec2:CreateTags" else []))
    plain = changes(foreign, ["team"])
    assert allowed(policy("--allow-foreign"), plain | forged) == plain


def test_a_key_works_only_through_ec2_and_only_if_it_is_named(ordinary):
    uses = {check for check in ordinary if check.action.startswith("kms:")}
    assert uses and allowed(policy(), uses) == set()
    assert allowed(policy(*NAMES), {Check.of(use.action, use.resource) for use in uses}) == set()


def test_a_vm_that_it_could_not_terminate_cannot_be_launched(sent):
    crowded = {check for check in sent if has_too_many_tags(check) and ":instance/" in check.resource}
    denied = crowded - allowed(policy(), crowded)
    assert {check.action for check in denied} == {"ec2:RunInstances", "ec2:TerminateInstances"}


def test_each_flag_adds_what_it_names_and_no_other_cluster(sent, ordinary):
    rest = sent - ordinary
    interfaces = {check for check in rest if check.foreign and ":network-interface/" in check.resource}
    assert interfaces and allowed(policy(), {check for check in rest if check.foreign}) == set()
    assert allowed(policy("--network-interface=eni-0"), interfaces) == interfaces
    assert allowed(policy("--network-interface=eni-1"), interfaces) == set()

    wide = policy("--allow-foreign")
    assert allowed(wide, rest) == rest - interfaces
    tags = tag_keys("aws:ResourceTag", OTHER_SYSTEMS["another cluster's vmdriver"])
    assert allowed(wide, [Check.of("ec2:TerminateInstances", ec2_arn("instance", "i-0"), tags)]) == set()


def test_doctor_and_its_trial_need_no_more_than_the_manuals_policy(cloud):
    cloud.configure(start_time="0s", end_time="0s")
    cloud.post("vms", {"name": "of-a-node-group", "cluster": "demo"})
    flags = ["--cluster=demo", "--file=examples/spec.yaml", "--launch"]
    run(program("vmdriver"), "doctor", *flags, **cloud.variables)
    checks = checks_of(cloud)
    assert "ec2:TerminateInstances" in {check.action for check in checks}
    assert checks - allowed(policy("--cluster=vmdriver-doctor"), checks) == set()
