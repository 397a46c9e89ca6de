"""The mock cloud against boto3, whose signer and parsers share nothing with the Rust SDK's."""

import base64
import re

import boto3
import pytest
from botocore.exceptions import ClientError, ConnectionClosedError

from e2e.rig.cloud import GROUPS, IMAGE, KEY, ROLE, SUBNETS, start_cloud
from e2e.rig.web import Refused

SUBNET, GROUP = SUBNETS[0], GROUPS[0]
LAUNCH = {"ImageId": IMAGE, "InstanceType": "m5.large", "MinCount": 1, "MaxCount": 1}
QUICKLY = {"Delay": 0.1, "MaxAttempts": 300}


@pytest.fixture(autouse=True)
def cloud(processes, monkeypatch):
    """A mock cloud, and in the environment the settings that it prints for people."""
    cloud = start_cloud(processes, "--start-time=200ms", "--end-time=200ms")
    processes.wait_for_log("cloud", r"AWS_SECRET_ACCESS_KEY=.*\n")
    settings = dict(re.findall(r"(AWS_\w+)=(\S+)", processes.log("cloud")))
    for name, value in (settings | {"AWS_DEFAULT_REGION": "us-east-1", "AWS_MAX_ATTEMPTS": "1"}).items():
        monkeypatch.setenv(name, value)
    boto3.setup_default_session()
    return cloud


@pytest.fixture
def ec2(cloud):
    return boto3.client("ec2")


def refusal(call, **arguments):
    """The HTTP status and the error code with which the call fails."""
    with pytest.raises(ClientError) as caught:
        call(**arguments)
    metadata = caught.value.response["ResponseMetadata"]
    assert len(metadata["RequestId"]) == 36
    return metadata["HTTPStatusCode"], caught.value.response["Error"]["Code"]


def describe(ec2, instance_id):
    return ec2.describe_instances(InstanceIds=[instance_id])["Reservations"][0]["Instances"][0]


def test_every_launch_option_reads_back(ec2):
    options = {
        "Placement": {"GroupName": "partition", "Tenancy": "dedicated", "PartitionNumber": 2},
        "CpuOptions": {"CoreCount": 1, "ThreadsPerCore": 1, "AmdSevSnp": "disabled"},
        "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 2},
        "PrivateDnsNameOptions": {"HostnameType": "resource-name"},
        "CapacityReservationSpecification": {"CapacityReservationPreference": "none"},
    }
    disk = {"VolumeSize": 100, "VolumeType": "gp3", "Iops": 4000, "Throughput": 250}
    interface = {"DeviceIndex": 0, "SubnetId": SUBNET, "Groups": [GROUP], "Ipv6PrefixCount": 1}
    tags = [{"Key": "a <b> & é", "Value": "c=d+e"}]
    kinds = ["instance", "volume", "network-interface", "spot-instances-request"]
    instance_id = ec2.run_instances(
        **LAUNCH,
        **options,
        KeyName="admin",
        UserData="#!/bin/sh\n",
        EbsOptimized=True,
        Monitoring={"Enabled": True},
        IamInstanceProfile={"Name": "nodes"},
        InstanceMarketOptions={"MarketType": "spot", "SpotOptions": {"MaxPrice": "0.5"}},
        BlockDeviceMappings=[{"DeviceName": "/dev/sdf", "Ebs": disk}],
        NetworkInterfaces=[interface | {"AssociatePublicIpAddress": True}],
        TagSpecifications=[{"ResourceType": kind, "Tags": tags} for kind in kinds],
    )["Instances"][0]["InstanceId"]

    vm = describe(ec2, instance_id)
    for section, values in options.items():
        assert values.items() <= vm[section].items(), vm[section]
    assert (vm["KeyName"], vm["EbsOptimized"], vm["Tags"]) == ("admin", True, tags)
    assert (vm["Monitoring"]["State"], vm["InstanceLifecycle"]) == ("enabled", "spot")
    assert vm["IamInstanceProfile"]["Arn"].endswith("/nodes")
    assert vm["PrivateDnsName"] == f"{instance_id}.ec2.internal"
    assert vm["PublicIpAddress"].startswith("203.0.113.")
    user_data = ec2.describe_instance_attribute(InstanceId=instance_id, Attribute="userData")
    assert base64.b64decode(user_data["UserData"]["Value"]) == b"#!/bin/sh\n"

    attached = [{"Name": "attachment.instance-id", "Values": [instance_id]}]
    root, data = ec2.describe_volumes(Filters=attached)["Volumes"]
    assert (root["Size"], data["Size"], data["Iops"], data["Tags"]) == (8, 100, 4000, tags)
    [nic] = ec2.describe_network_interfaces(Filters=attached)["NetworkInterfaces"]
    assert (nic["Groups"][0]["GroupId"], nic["TagSet"]) == (GROUP, tags)
    assert len(nic["Ipv6Prefixes"]) == 1
    by_id = {"NetworkInterfaceId": nic["NetworkInterfaceId"]}
    more = ec2.assign_ipv6_addresses(**by_id, Ipv6PrefixCount=1)["AssignedIpv6Prefixes"]
    undone = ec2.unassign_ipv6_addresses(**by_id, Ipv6Prefixes=more)
    assert len(more) == 1 and undone["UnassignedIpv6Prefixes"] == more
    [request] = ec2.describe_spot_instance_requests()["SpotInstanceRequests"]
    assert (request["State"], request["SpotPrice"], request["Tags"]) == ("active", "0.5", tags)

    off = {"Value": False}
    ec2.modify_network_interface_attribute(NetworkInterfaceId=nic["NetworkInterfaceId"], SourceDestCheck=off)
    assert describe(ec2, instance_id)["SourceDestCheck"] is False


def test_waiters_follow_a_vm_from_launch_to_termination(ec2, cloud):
    launch = {**LAUNCH, "SubnetId": SUBNET, "ClientToken": "once", "MaxCount": 2}
    ids = [vm["InstanceId"] for vm in ec2.run_instances(**launch)["Instances"]]
    assert len(ids) == 2
    assert [vm["InstanceId"] for vm in ec2.run_instances(**launch)["Instances"]] == ids
    ec2.get_waiter("instance_running").wait(InstanceIds=ids, WaiterConfig=QUICKLY)
    ec2.create_tags(Resources=ids, Tags=[{"Key": "Name", "Value": "pair"}])
    assert describe(ec2, ids[1])["Tags"] == [{"Key": "Name", "Value": "pair"}]
    ec2.stop_instances(InstanceIds=ids)
    ec2.get_waiter("instance_stopped").wait(InstanceIds=ids, WaiterConfig=QUICKLY)

    ec2.modify_instance_attribute(InstanceId=ids[0], DisableApiTermination={"Value": True})
    assert refusal(ec2.terminate_instances, InstanceIds=ids) == (400, "OperationNotPermitted")
    ec2.modify_instance_attribute(InstanceId=ids[0], DisableApiTermination={"Value": False})
    change = ec2.terminate_instances(InstanceIds=ids)["TerminatingInstances"][0]
    assert change["CurrentState"] == {"Code": 32, "Name": "shutting-down"}
    ec2.get_waiter("instance_terminated").wait(InstanceIds=ids, WaiterConfig=QUICKLY)
    assert refusal(ec2.run_instances, **launch) == (400, "IdempotentInstanceTerminated")
    assert cloud.send("GET", "leftovers") == []


def test_the_account_is_described(ec2):
    [image] = ec2.describe_images(ImageIds=[IMAGE])["Images"]
    snapshot = image["BlockDeviceMappings"][0]["Ebs"]["SnapshotId"]
    assert ec2.describe_snapshots(SnapshotIds=[snapshot])["Snapshots"][0]["VolumeSize"] == 8
    [subnet] = ec2.describe_subnets(SubnetIds=[SUBNET])["Subnets"]
    [group] = ec2.describe_security_groups(GroupIds=[GROUP])["SecurityGroups"]
    assert (subnet["AvailabilityZone"], subnet["VpcId"]) == ("us-east-1a", group["VpcId"])
    assert [pair["KeyName"] for pair in ec2.describe_key_pairs()["KeyPairs"]] == ["admin"]
    [arm] = ec2.describe_instance_types(InstanceTypes=["m7g.large"])["InstanceTypes"]
    assert arm["ProcessorInfo"]["SupportedArchitectures"] == ["arm64"]
    offerings = ec2.describe_instance_type_offerings(
        LocationType="availability-zone", Filters=[{"Name": "instance-type", "Values": ["p5.*"]}]
    )["InstanceTypeOfferings"]
    assert [offering["Location"] for offering in offerings] == ["us-east-1b"]
    unknown = refusal(ec2.describe_images, ImageIds=["ami-00000000"])
    assert unknown == (400, "InvalidAMIID.NotFound")
    assert refusal(ec2.describe_route_tables) == (400, "InvalidAction")


def test_the_paginator_reads_pages_of_uneven_size(ec2, cloud):
    ids = cloud.post("vms", {"count": 30, "name": "vm-{n}"})
    cloud.send("PATCH", "settings", {"ragged_pages": True})
    pages = ec2.get_paginator("describe_instances").paginate(PaginationConfig={"PageSize": 7})
    assert list(pages.search("Reservations[].Instances[].InstanceId")) == ids


def test_roles_are_assumed_and_signatures_are_checked(cloud):
    sts = boto3.client("sts")
    assert sts.get_caller_identity()["Account"] == "123456789012"
    session = {"RoleArn": ROLE, "RoleSessionName": "tour"}
    token = "mock-web-identity-token"
    for reply in [
        sts.assume_role(**session),
        sts.assume_role_with_web_identity(**session, WebIdentityToken=token),
    ]:
        key = reply["Credentials"]
        role = boto3.Session(key["AccessKeyId"], key["SecretAccessKey"], key["SessionToken"])
        assert role.client("sts").get_caller_identity()["Arn"].endswith("/vmdriver/tour")
    cloud.send("DELETE", "sessions")
    assert refusal(role.client("ec2").describe_instances) == (400, "RequestExpired")

    wrong = boto3.Session(KEY["accessKeyID"], "wrong")
    assert refusal(wrong.client("ec2").describe_instances) == (401, "AuthFailure")
    assert refusal(wrong.client("sts").get_caller_identity) == (403, "SignatureDoesNotMatch")


def test_parameters_are_read():
    get = boto3.client("ssm").get_parameter
    assert get(Name="/nodes/image")["Parameter"]["Value"] == IMAGE
    assert refusal(get, Name="/nodes/other") == (400, "ParameterNotFound")


def test_consoles_status_checks_and_interruptions_are_read(ec2, cloud):
    cloud.send("PATCH", "settings", {"start_time": "0s"})
    vm = ec2.run_instances(**LAUNCH, SubnetId=SUBNET, InstanceMarketOptions={"MarketType": "spot"})[
        "Instances"
    ][0]["InstanceId"]
    retirement = {"schedule": {"code": "instance-retirement", "after": "14d"}}
    for change in [{"console": "é\n"}, {"impair": "ebs"}, retirement, "interrupt"]:
        cloud.post(f"vms/{vm}", change)
    assert ec2.get_console_output(InstanceId=vm, Latest=True)["Output"] == "é\n"
    (status,) = ec2.describe_instance_status()["InstanceStatuses"]
    assert status["AttachedEbsStatus"]["Status"] == "impaired", status
    assert status["Events"][0]["Code"] == "instance-retirement", status
    (request,) = ec2.describe_spot_instance_requests()["SpotInstanceRequests"]
    assert request["Status"]["Code"] == "instance-terminated-no-capacity", request


def test_scripted_faults_happen_and_are_counted(ec2, cloud):
    launch = {**LAUNCH, "SubnetId": SUBNET}
    cloud.post("faults", {"action": "*", "effect": "throttle"})
    assert refusal(ec2.run_instances, **launch) == (503, "RequestLimitExceeded")
    assert refusal(ec2.run_instances, **launch, DryRun=True) == (412, "DryRunOperation")
    cloud.post("faults", {"action": "*", "effect": "disconnect", "after_acting": True})
    with pytest.raises(ConnectionClosedError):
        ec2.run_instances(**launch)
    assert len(cloud.vms()) == 1
    outcomes = {"RequestLimitExceeded": 1, "DryRunOperation": 1, "disconnected": 1}
    assert cloud.send("GET", "counts") == {"RunInstances": outcomes}


def test_a_misspelt_setting_is_refused(cloud):
    with pytest.raises(Refused, match="^400: .*hide_tme"):
        cloud.configure(hide_tme="1s")
