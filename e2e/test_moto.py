"""The driver and doctor against moto, an imitation of AWS that shares nothing with this project's mock."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest

from e2e.rig import grpcurl
from e2e.rig.cloud import start_driver
from e2e.rig.moto import need_moto, start_moto
from e2e.rig.tools import attempt, program

SCOPE = {"cluster": "demo"}
USER_DATA = b"#!/bin/sh\necho 'a&b=c+d \xc3\xa9'\n"
TIER = {"tags": {"tier": "nodes"}}
RESOLVE = "vmdriver.v1.ChoiceService/ResolveSpec"


class Moto:
    """moto's server, boto3's clients for it, and a driver that uses it."""

    def __init__(self, processes):
        need_moto()
        url = start_moto(processes)
        self.variables = {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": "moto",
            "AWS_SECRET_ACCESS_KEY": "moto-secret",
        }
        self.driver = start_driver(processes, **self.variables)
        session = boto3.Session("moto", "moto-secret", region_name="us-east-1")
        self.ec2, self.iam, self.ssm = (session.client(it, endpoint_url=url) for it in ("ec2", "iam", "ssm"))

    def call(self, method, **request):
        return grpcurl.call(self.driver, method, {"scope": SCOPE} | request)

    def refuses(self, reason, method, **request):
        assert (
            f'"reason": "{reason}"'
            in grpcurl.attempt_call(self.driver, method, {"scope": SCOPE} | request).stderr
        )

    def instances(self):
        reservations = self.ec2.describe_instances()["Reservations"]
        return {vm["InstanceId"]: vm for each in reservations for vm in each["Instances"]}

    def amazons_image(self, architecture):
        wanted = {"architecture": architecture, "root-device-type": "ebs", "name": "al2023*"}
        filters = [{"Name": name, "Values": [value]} for name, value in wanted.items()]
        return self.ec2.describe_images(Owners=["amazon"], Filters=filters)["Images"][0]


@pytest.fixture(scope="module")
def moto(module_processes):
    return Moto(module_processes)


def tagged(resource_type, **tags):
    return [{"ResourceType": resource_type, "Tags": [{"Key": key, "Value": tags[key]} for key in tags]}]


def tags_of(resource):
    return {tag["Key"]: tag["Value"] for tag in resource["Tags"]}


@pytest.fixture(scope="module")
def network(moto):
    """The subnets by zone, of which a and b have the tag of TIER, and the group of their VPC with that tag."""
    vpc, other_vpc = (moto.ec2.create_vpc(CidrBlock="10.1.0.0/16")["Vpc"]["VpcId"] for _ in range(2))
    subnets = {}
    for n, (zone, tier) in enumerate(
        [("us-east-1a", "nodes"), ("us-east-1b", "nodes"), ("us-east-1c", "web")]
    ):
        place = {"VpcId": vpc, "CidrBlock": f"10.1.{n}.0/{26 - n}", "AvailabilityZone": zone}
        subnets[zone] = moto.ec2.create_subnet(**place, TagSpecifications=tagged("subnet", tier=tier))[
            "Subnet"
        ]["SubnetId"]
    group = {
        "GroupName": "nodes",
        "Description": "-",
        "TagSpecifications": tagged("security-group", tier="nodes"),
    }
    moto.ec2.create_security_group(VpcId=other_vpc, **group)
    return subnets, moto.ec2.create_security_group(VpcId=vpc, **group)["GroupId"]


@pytest.fixture(scope="module")
def spec(moto, network):
    subnets, group = network
    moto.ec2.create_key_pair(KeyName="admin")
    moto.iam.create_instance_profile(InstanceProfileName="nodes")
    return {
        "image": moto.amazons_image("x86_64")["ImageId"],
        "instanceType": "m5.large",
        "instanceProfile": "nodes",
        "subnet": subnets["us-east-1c"],
        "securityGroups": [group],
        "keyName": "admin",
        "userData": base64.b64encode(USER_DATA).decode(),
        "tags": {"team": "a&b <c>"},
        "blockDevices": [{"sizeGib": 200, "volumeType": "gp3"}, {"deviceName": "/dev/sdf", "sizeGib": 20}],
    }


def launch_directly(moto, spec, name, cluster):
    tags = tagged("instance", Name=name, **{f"kubernetes.io/cluster/{cluster}": "owned"})
    launch = {"ImageId": spec["image"], "SubnetId": spec["subnet"], "MinCount": 1, "MaxCount": 1}
    return moto.ec2.run_instances(**launch, TagSpecifications=tags)["Instances"][0]["InstanceId"]


def test_validation_and_a_refused_create_launch_nothing(moto, spec):
    before, lost = moto.instances(), spec | {"subnet": "subnet-0123456789abcdef0"}
    assert "problems" not in moto.call("ValidateVm", name="lost", spec=spec)
    assert [it["reason"] for it in moto.call("ValidateVm", name="lost", spec=lost)["problems"]] == [
        "SubnetNotFound"
    ]
    moto.refuses("SubnetNotFound", "CreateVm", name="lost", spec=lost)
    moto.refuses("VmNotFound", "GetVm", name="lost")
    assert moto.instances() == before


def test_a_create_launches_what_the_spec_says_once(moto, spec):
    before = moto.instances().keys()
    vm = moto.call("CreateVm", name="worker", spec=spec, wait=True)["vm"]
    instance = moto.instances()[vm["instanceId"]]
    assert (vm["state"], vm["providerId"]) == ("VM_STATE_RUNNING", f"aws:///us-east-1c/{vm['instanceId']}")
    assert (vm["nodeName"], vm["tags"]) == (instance["PrivateDnsName"], tags_of(instance))
    assert {"type": "InternalIP", "address": instance["PrivateIpAddress"]} in vm["addresses"]

    assert [instance[key] for key in ("ImageId", "InstanceType", "KeyName")] == [
        spec["image"],
        "m5.large",
        "admin",
    ]
    assert instance["IamInstanceProfile"]["Arn"].endswith("/nodes")
    (interface,) = instance["NetworkInterfaces"]
    assert interface["SubnetId"] == spec["subnet"]
    assert [group["GroupId"] for group in interface["Groups"]] == spec["securityGroups"]
    user_data = moto.ec2.describe_instance_attribute(InstanceId=vm["instanceId"], Attribute="userData")
    assert base64.b64decode(user_data["UserData"]["Value"]) == USER_DATA
    volumes = moto.ec2.describe_volumes(VolumeIds=vm["volumeIds"])["Volumes"]
    assert sorted(volume["Size"] for volume in volumes) == [20, 200]
    tags = {"Name": "worker", "kubernetes.io/cluster/demo": "owned", **spec["tags"]}
    assert all(tags.items() <= tags_of(resource).items() for resource in [instance, *volumes])

    assert moto.call("CreateVm", name="worker", spec=spec)["vm"] == vm
    assert (
        moto.call("GetVm", name="worker")["vm"] == moto.call("GetVm", providerId=vm["providerId"])["vm"] == vm
    )
    assert moto.instances().keys() - before == {vm["instanceId"]}


def test_pages_hold_the_clusters_vms_and_a_role_sees_only_its_own_account(moto, spec):
    names, scope = [f"listed-{n}" for n in range(7)], {"cluster": "paged"}
    for name in names:
        launch_directly(moto, spec, name, "paged")
    launch_directly(moto, spec, "unlisted", "elsewhere")
    pages = [moto.call("ListVms", scope=scope, pageSize=5)]
    while token := pages[-1].get("nextPageToken"):
        assert len(pages) < 20
        pages.append(moto.call("ListVms", scope=scope, pageSize=5, pageToken=token))
    assert len(pages) > 1 and sorted(vm["name"] for page in pages for vm in page.get("vms", [])) == names
    role = {"roleArn": "arn:aws:iam::210987654321:role/machines"}
    assert moto.call("ListVms", scope=scope | {"credentials": {"assumeRoles": [role]}}) == {}


def test_a_delete_ends_only_that_vm_and_its_volumes_and_frees_the_name(moto, spec):
    def states():
        return {key: instance["State"]["Name"] for key, instance in moto.instances().items()}

    vm = moto.call("CreateVm", name="doomed", spec=spec, wait=True)["vm"]
    moto.refuses("VmNotOwned", "DeleteVm", providerId=launch_directly(moto, spec, "doomed", "elsewhere"))
    before = states()
    assert (
        moto.call("DeleteVm", name="doomed", wait=True)
        == moto.call("DeleteVm", providerId=vm["providerId"])
        == {}
    )
    assert states() == before | {vm["instanceId"]: "terminated"}
    assert not {volume["VolumeId"] for volume in moto.ec2.describe_volumes()["Volumes"]} & set(
        vm["volumeIds"]
    )
    moto.refuses("VmNotFound", "GetVm", name="doomed")
    assert "doomed" not in [listed["name"] for listed in moto.call("ListVms").get("vms", [])]
    assert moto.call("CreateVm", name="doomed", spec=spec, wait=True)["vm"]["instanceId"] not in before


def test_tags_change_on_the_vm_and_its_own_volumes(moto, spec):
    vm = moto.call("CreateVm", name="retagged", spec=spec, wait=True)["vm"]
    of_csi = {"team": "storage", "kubernetes.io/cluster/demo": "owned"}
    later = moto.ec2.create_volume(
        AvailabilityZone=vm["zone"], Size=1, TagSpecifications=tagged("volume", **of_csi)
    )
    moto.ec2.attach_volume(VolumeId=later["VolumeId"], InstanceId=vm["instanceId"], Device="/dev/sdg")

    expected = {key: value for key, value in vm["tags"].items() if key != "team"} | {"site": "é&=+"}
    reply = moto.call("UpdateVmTags", name="retagged", tags={"site": "é&=+"}, removeTags=["team", "Name"])
    assert reply["vm"]["tags"] == tags_of(moto.instances()[vm["instanceId"]]) == expected
    volumes = {volume["VolumeId"]: volume for volume in moto.ec2.describe_volumes()["Volumes"]}
    assert [tags_of(volumes[key]) for key in [*vm["volumeIds"], later["VolumeId"]]] == [
        expected,
        expected,
        of_csi,
    ]


def test_each_create_of_a_batch_gets_its_own_vm_although_moto_launches_only_one_a_request(
    moto, spec, processes
):
    driver = start_driver(processes, "--rate-limit=RunInstances=1/1", **moto.variables)
    scope, names = {"cluster": "batched"}, [f"member-{n}" for n in range(5)]

    def create(name):
        request = {"scope": scope, "name": name, "spec": spec, "allowBatch": True}
        return grpcurl.call(driver, "CreateVm", request)["vm"]["instanceId"]

    before = moto.instances().keys()
    with ThreadPoolExecutor(len(names)) as pool:
        ids = dict(zip(names, pool.map(create, names), strict=True))
    assert sorted(moto.instances().keys() - before) == sorted(ids.values())
    shared = {name: key for name, key in ids.items() if "vmdriver:names:0" in tags_of(moto.instances()[key])}
    assert shared

    # The module's driver has never heard of the batches.
    assert {vm["name"]: vm["instanceId"] for vm in moto.call("ListVms", scope=scope)["vms"]} == ids
    for name, key in ids.items():
        assert moto.call("GetVm", scope=scope, name=name)["vm"]["instanceId"] == key


def test_choices_are_resolved_and_the_first_launches_and_is_diagnosed(moto, network):
    subnets, group = network
    x86, arm = moto.amazons_image("x86_64"), moto.amazons_image("arm64")
    image = {"owners": ["amazon"], "filters": [{"name": "name", "values": [x86["Name"], arm["Name"]]}]}
    choices = {
        "image": image,
        "instanceTypes": ["g4dn.xlarge", "m6g.large"],
        "subnets": TIER,
        "securityGroups": [TIER],
    }
    ranks = {"us-east-1a": 1}
    found = moto.call(RESOLVE, spec={}, choices=choices, zoneRanks=ranks)["candidates"]
    parts = ["instanceType", "image", "zone", "subnet", "securityGroups"]
    assert [[each["choice"][part] for part in parts] for each in found] == [
        [instance_type, image["ImageId"], zone, subnets[zone], [group]]
        for instance_type, image in [("g4dn.xlarge", x86), ("m6g.large", arm)]
        for zone in ["us-east-1b", "us-east-1a"]
    ]
    shape = {
        "vcpus": 4,
        "memoryMib": "16384",
        "architecture": "x86_64",
        "gpus": 1,
        "gpuManufacturer": "NVIDIA",
    }
    assert found[0]["shape"] == shape

    by_parameter = choices | {"image": {"ssmParameter": "/nodes/image"}}
    moto.refuses("ImageNotFound", RESOLVE, spec={}, choices=by_parameter)
    moto.ssm.put_parameter(Name="/nodes/image", Type="String", Value=x86["ImageId"])
    candidates = moto.call(RESOLVE, spec={}, choices=by_parameter)["candidates"]
    assert [each["choice"]["image"] for each in candidates] == [x86["ImageId"]] * 2
    # A star in a tag's value is no wildcard.
    moto.refuses("SubnetNotFound", RESOLVE, spec={}, choices=choices | {"subnets": {"tags": {"tier": "no*"}}})

    vm = moto.call("CreateVm", name="chosen", spec={}, choices=choices, zoneRanks=ranks, wait=True)["vm"]
    assert (vm["subnet"], vm["securityGroups"]) == (subnets["us-east-1b"], [group])
    launched = [moto.instances()[vm["instanceId"]][key] for key in ("InstanceType", "ImageId", "SubnetId")]
    assert launched == ["g4dn.xlarge", x86["ImageId"], subnets["us-east-1b"]]
    diagnosis = moto.call("vmdriver.v1.DiagnosisService/DiagnoseVm", name="chosen")
    assert "findings" not in diagnosis and "unchecked" not in diagnosis


def test_doctor_notices_that_moto_ignores_client_tokens_and_cleans_up(moto, spec):
    def doctor(*flags):
        """Returns its exit status, and the subjects of the checks that failed."""
        request = {
            "spec": {"image": spec["image"]},
            "choices": {"instanceTypes": ["m5.large"], "subnets": TIER},
        }
        command = program("vmdriver"), "doctor", "--cluster=demo", "--file=-", *flags
        done = attempt(*command, stdin=json.dumps(request), **moto.variables)
        print(done.stdout, done.stderr)
        return done.returncode, [
            line.split("  ")[1] for line in done.stdout.splitlines() if line.startswith("FAIL")
        ]

    before, volumes = moto.instances(), moto.ec2.describe_volumes()["Volumes"]
    assert doctor() == (0, [])
    assert moto.instances() == before

    broken = ["a token launches one VM", "a spent token is remembered", "a token launches one batch"]
    assert doctor("--launch") == (5, broken)
    assert [vm["State"]["Name"] for key, vm in moto.instances().items() if key not in before] == [
        "terminated"
    ] * 5
    assert moto.ec2.describe_volumes()["Volumes"] == volumes
