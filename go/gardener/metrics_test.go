package gardener_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/gardener/machine-controller-manager/pkg/util/provider/machinecodes/codes"
	"github.com/prometheus/client_golang/prometheus"
)

// cloudAPICounts has each mcm_cloud_api counter's value and each histogram's count, by name and label values.
func cloudAPICounts(t *testing.T) map[string]float64 {
	families, err := prometheus.DefaultGatherer.Gather()
	must(t, err)
	counts := map[string]float64{}
	for _, family := range families {
		name, isCloudAPI := strings.CutPrefix(family.GetName(), "mcm_cloud_api_")
		if !isCloudAPI {
			continue
		}
		for _, metric := range family.Metric {
			key := name
			for _, label := range metric.Label {
				key += " " + label.GetValue()
			}
			counts[key] = metric.Counter.GetValue() + float64(metric.Histogram.GetSampleCount())
		}
	}
	return counts
}

func TestCallsAreCountedInGardenersMetrics(t *testing.T) {
	c := startCloud(t).calls(nil)
	c.configure(object{"start_time": "1h"})
	before := cloudAPICounts(t)

	wantCode(t, c.status(), codes.NotFound, "")
	must(t, c.create())
	wantStarting(c)
	_, err := c.list()
	must(t, err)
	c.refuse("TerminateInstances", 403, "AccessDenied", "You are not authorized to perform this operation.")
	wantCode(t, c.delete(), codes.PermissionDenied, "")

	got := map[string]float64{}
	for key, count := range cloudAPICounts(t) {
		if count > before[key] {
			got[key] = count - before[key]
		}
	}
	want := map[string]float64{
		"driver_requests_failed_total 5 get_machine_status aws":  1,
		"driver_requests_failed_total 7 delete_machine aws":      1,
		"driver_request_duration_seconds create_machine aws":     1,
		"driver_request_duration_seconds get_machine_status aws": 1,
		"driver_request_duration_seconds initialize_machine aws": 1,
		"driver_request_duration_seconds list_machine aws":       1,
		"requests_failed_total aws instance_terminate":           1,
	}
	for service, calls := range map[string]float64{
		"instance_get_by_tag_and_status": 1, "instance_create": 1, "instance_get_by_id": 2, "instance_list": 1,
	} {
		want["requests_total aws "+service], want["api_request_duration_seconds aws "+service] = calls, calls
	}
	if !maps.Equal(got, want) {
		t.Errorf("counted %v, want %v", got, want)
	}
}
