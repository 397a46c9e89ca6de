package gardener_test

import (
	"fmt"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
)

const hostGroup = "arn:aws:resource-groups:us-east-1:123456789012:group/hosts"

func secondDisk(changes object) object {
	changes["deviceName"], changes["ebs"] = "/dev/sdf", object{"volumeSize": 9, "volumeType": "gp3"}
	return object{"blockDevices": []object{{"deviceName": "/root", "ebs": object{"volumeSize": 50, "volumeType": "gp3"}}, changes}}
}

func manyTags(count int) object {
	tags := object{clusterTag: "1", roleTag: "1"}
	for len(tags) < count {
		tags[fmt.Sprint("tag-", len(tags))] = "x"
	}
	return object{"tags": tags}
}

func TestAClassLaunchesAsUnderGardenersOwnProvider(t *testing.T) {
	type parameters = map[string]string // An empty value is one that must not be sent.
	cloud := startCloud(t)
	for name, test := range map[string]struct {
		class      object
		annotation string
		want       parameters
	}{
		"spot-price": {
			class: object{"spotPrice": "0.5"},
			want:  parameters{"InstanceMarketOptions.MarketType": "spot", "InstanceMarketOptions.SpotOptions.MaxPrice": "0.5"},
		},
		"spot-market-beside-price": {
			// Gardener's own provider drops this cap.
			class: object{"spotPrice": "0.5", "instanceMarketOptions": object{"marketType": "spot"}},
			want:  parameters{"InstanceMarketOptions.MarketType": "spot", "InstanceMarketOptions.SpotOptions.MaxPrice": "0.5"},
		},
		"none-of-the-drivers-defaults": {
			class: object{"blockDevices": []object{{"ebs": object{"volumeSize": 50}}}},
			want: parameters{
				"BlockDeviceMapping.1.Ebs.Encrypted": "", "MetadataOptions.HttpTokens": "", "MetadataOptions.HttpPutResponseHopLimit": "",
			},
		},
		"capacity-block-beside-price": {
			class: object{
				"spotPrice": "", "instanceMarketOptions": object{"marketType": "capacity-block"},
				"capacityReservation": object{"capacityReservationId": "cr-0123456789abcdef0"},
			},
			want: parameters{"InstanceMarketOptions.MarketType": "capacity-block"},
		},
		"primary-ipv6-alone": {
			class: object{"networkInterfaces": interfaces(object{"primaryIpv6": true})},
			want:  parameters{"NetworkInterface.1.PrimaryIpv6": ""},
		},
		"virtual-name-beside-ebs": {
			class: secondDisk(object{"virtualName": "ephemeral0"}),
			want:  parameters{"BlockDeviceMapping.2.Ebs.VolumeSize": "9", "BlockDeviceMapping.2.VirtualName": ""},
		},
		"no-device-beside-ebs": {
			class: secondDisk(object{"noDevice": "true"}),
			want:  parameters{"BlockDeviceMapping.2.Ebs.VolumeSize": "9"},
		},
		"text-before-role":   {class: object{"tags": object{clusterTag: "1", "node.kubernetes.io/role/x": "1"}}},
		"two-clusters":       {class: object{"tags": object{clusterTag: "1", clusterTag + "-2": "1", roleTag: "1"}}},
		"colon-in-cluster":   {class: object{"tags": object{"kubernetes.io/cluster/a:b": "1", roleTag: "1"}}},
		"tags-48":            {class: manyTags(48)},
		"tags-49":            {class: manyTags(49)},
		"no-iam-and-no-disk": {class: object{"iam": nil, "blockDevices": nil}},
		"no-groups":          {class: object{"networkInterfaces": interfaces(object{"securityGroupIDs": nil})}},
		"short-group-id": {
			class: object{"machineType": "c5n.18xlarge", "placement": object{"groupId": "pg-01234567"}},
			want:  parameters{"Placement.GroupId": "pg-01234567", "Placement.GroupName": ""},
		},
		"empty-placement-beside-annotation": {
			class: object{"placement": object{}}, annotation: `{"groupName": "spread"}`,
			want: parameters{"Placement.GroupName": ""},
		},
		"zone-id": {
			annotation: `{"availabilityZoneId": "use1-az1"}`,
			want:       parameters{"Placement.AvailabilityZoneId": "use1-az1", "Placement.AvailabilityZone": ""},
		},
		"host-group": {
			annotation: `{"tenancy": "host", "hostResourceGroupArn": "` + hostGroup + `"}`,
			want:       parameters{"Placement.HostResourceGroupArn": hostGroup, "Placement.HostId": ""},
		},
		"annotation-as-the-sdk-writes-it": {
			annotation: `{"Affinity": null, "AvailabilityZone": null, "AvailabilityZoneId": null, "GroupId": null, "GroupName": "spread",
				"HostId": null, "HostResourceGroupArn": null, "PartitionNumber": null, "SpreadDomain": null, "Tenancy": ""}`,
			want: parameters{"Placement.GroupName": "spread"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			cloud.t = t
			c := cloud.calls(test.class)
			c.machine = newMachine(name)
			annotate(c.machine, test.annotation)
			must(t, c.create())
			for parameter, want := range test.want {
				if got := c.vm().Parameters[parameter]; got != want {
					t.Errorf("%s is %q, want %q", parameter, got, want)
				}
			}
			must(t, c.settle())
			if listed, err := c.list(); listed[c.machine.Spec.ProviderID] != name {
				t.Errorf("listed %v, %v", listed, err)
			}
			must(t, c.delete())
			c.wantLive()
		})
	}
}

func TestAPriceCapBesideAnotherMarketIsRefusedAndKeepsTheRunningVms(t *testing.T) {
	c := startCloud(t).calls(object{"spotPrice": "0.5", "instanceMarketOptions": object{"marketType": "capacity-block"}})
	wantCode(t, c.create(), codes.InvalidArgument, "spotPrice")
	running := c.seed("worker-0")
	c.machine.Spec.ProviderID = running
	must(t, c.status())
	if listed, err := c.list(); listed[running] != "worker-0" {
		t.Errorf("listed %v, %v", listed, err)
	}
	c.wantLive(running)
}

func TestAVmStaysItsMachinesWhenTheClassGainsTags(t *testing.T) {
	cloud := startCloud(t)
	for _, added := range [][]string{
		{"kubernetes.io/role/added"},
		{"kubernetes.io/role/worker"},
		{"kubernetes.io/cluster/added"}, // It sorts first, and so becomes the scope's cluster.
		{"kubernetes.io/cluster/worker"},
		{"kubernetes.io/cluster/added", "kubernetes.io/cluster/no*name", "node.kubernetes.io/role/added"},
	} {
		for _, knowsID := range []bool{true, false} {
			t.Run(fmt.Sprint(added, knowsID), func(t *testing.T) {
				cloud.t = t
				tags := object{clusterTag: "1", roleTag: "1"}
				for _, key := range added {
					tags[key] = "1"
				}
				c := cloud.calls(object{"tags": tags, "srcAndDstChecksEnabled": false})
				id := c.seed("worker-0")
				if knowsID {
					c.machine.Spec.ProviderID = id
				}
				must(t, c.settle())
				if c.live()[id].Interfaces[0].SourceDestCheck {
					t.Error("the VM was not initialized")
				}
				must(t, c.delete())
				c.wantLive()
			})
		}
	}
}

func TestAddedTagsWidenNeitherTheSweepNorOwnership(t *testing.T) {
	c := startCloud(t).calls(object{"tags": object{clusterTag: "1", clusterTag + "-2": "1", roleTag: "1", roleTag + "-2": "1"}})
	bystanders := c.seedBystanders()
	if listed, err := c.list(); err != nil || len(listed) > 0 {
		t.Errorf("listed %v, %v", listed, err)
	}
	c.machine = newMachine("control-plane")
	c.machine.Spec.ProviderID = bystanders[1]
	wantCode(t, c.delete(), codes.FailedPrecondition, "VmNotOwned")
	c.wantLive(bystanders...)
}

// The tokens are those of release 0.1.0. With the same token, a launch that it sent is replayed.
func TestMostClassesKeepTheTokenOfTheFirstRelease(t *testing.T) {
	for token, class := range map[string]object{
		"100fe96d8abec43561840cdb38eb704a-0": nil,
		"15084405f47a47f4270694e9f4ac97fd-0": dualStack(),
		"03aee94bf1e94bc3ffc1dac8544111db-0": withEFA(),
		"5c3df826bf62d15e3d7be3ef31984a53-0": {"spotPrice": "0.5", "srcAndDstChecksEnabled": true, "placement": object{}},
		"43321b2c21366e68606ea3fcd8c4cadb-0": {"spotPrice": "", "instanceMarketOptions": object{"marketType": "spot"}},
		"717a0160c5d606ead3236ffc37d8e42c-0": {"tags": object{clusterTag: "", clusterTag + "-2": "1", roleTag: "1", roleTag + "-2": "1", "Name": "x"}},
	} {
		c := startCloud(t).calls(class)
		must(t, c.create())
		if c.vm().Token != token {
			t.Errorf("the token is %s, want %s", c.vm().Token, token)
		}
	}
}
