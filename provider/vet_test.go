package provider

import (
	"strings"
	"testing"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

const (
	ours       = `"provider_id":{"value":"p"},`
	allocation = `"allocation_info":{"role":"r"},`
	validUUID  = `{"value":"AAAAAAAAQAAAAAAAAAAAAQ=="}`
	pool       = `{` + ours + `"name":"disk","type":"SCALAR","scalar":{"value":64},"disk":{"source":{"type":"RAW","profile":"f"}}}`
	source     = `{` + allocation + ours + `"name":"disk","type":"SCALAR","scalar":{"value":32},"disk":{"source":{"type":"RAW","profile":"f"}}}`
	volume32   = `"name":"disk","type":"SCALAR","scalar":{"value":32.0},"reservations":[{"role":"r"}],` +
		`"disk":{"persistence":{"id":"v"},"source":{"type":"MOUNT","id":"1","mount":{"root":"."}}}}`
	create = `"framework_id":{"value":"f"},"agent_id":{"value":"a"},"uuid":` + validUUID +
		`,"info":{"type":"CREATE_DISK","create_disk":{"target_type":"MOUNT","source":` + source + `}},`
	status = `{"state":"OPERATION_FINISHED","resource_provider_id":{"value":"p"},"converted_resources":[{` + ours + allocation + volume32 + `]}`

	stateCall = `{"type":"UPDATE_STATE","resource_provider_id":{"value":"p"},"update_state":{"resource_version_uuid":` + validUUID +
		`,"resources":[` + pool + `,{` + ours + volume32 + `],"operations":[{` + create +
		`"latest_status":{"state":"OPERATION_PENDING","resource_provider_id":{"value":"p"}}},{` + create +
		`"latest_status":` + status + `,"statuses":[` + status + `]}]}}`
	statusCall = `{"type":"UPDATE_OPERATION_STATUS","resource_provider_id":{"value":"p"},"update_operation_status":{"operation_uuid":` +
		validUUID + `,"status":` + status + `,"latest_status": ` + status + `}}`
)

func TestCallsThatWouldAbortMesosAreRefused(t *testing.T) {
	check := func(text string, announced bool) error {
		var call resourceprovider.Call
		if err := mesos.UnmarshalJSON([]byte(text), &call); err != nil {
			t.Fatal(err)
		}
		return vet(&call, "a", announced)
	}
	for _, good := range []string{stateCall, statusCall} {
		if err := check(good, true); err != nil {
			t.Fatal(err)
		}
	}
	if check(statusCall, false) == nil {
		t.Error("a status before the first UPDATE_STATE passed")
	}
	for _, c := range []struct{ call, old, changed, want string }{
		{stateCall, `"name":"disk"`, `"role":"*","name":"disk"`, "old reservation format"},
		{statusCall, `"name":"disk"`, `"reservation":{},"name":"disk"`, "old reservation format"},
		{statusCall, `: {"state":"OPERATION_FINISHED","resource_provider_id":{"value":"p"}`, `:{"state":"OPERATION_FINISHED"`, "wrong provider ID"},
		{statusCall, validUUID, `{"value":"AAAAAAAAAAAAAAAAAAAAAA=="}`, "UUID is invalid"},
		{stateCall, `"type":"CREATE_DISK"`, `"type":"LAUNCH"`, "without resources"},
		{stateCall, allocation + ours, allocation + `"provider_id":{"value":"q"},`, "another provider"},
		{stateCall, `,"statuses":[` + status + `]`, ``, "lists no status"},
		{stateCall, `"type":"MOUNT"`, `"type":"BLOCK"`, "only a MOUNT disk"},
		{stateCall, `"reservations":[{"role":"r"}],`, ``, "not reserved"},
		{stateCall, `"id":"v"`, `"id":"a/b"`, "persistence ID"},
		{stateCall, `"agent_id":{"value":"a"}`, `"agent_id":{"value":"b"}`, "wrong agent ID"},
		{stateCall, `"framework_id":{"value":"f"},`, ``, "needs a framework"},
		{stateCall, allocation + ours, ours, "allocated source"},
		{stateCall, ours + allocation, ours, "lost its allocation"},
		{stateCall, allocation + `"name":"disk","type":"SCALAR","scalar":{"value":32.0}`, allocation + `"name":"disk","type":"SCALAR","scalar":{"value":31}`, "another size"},
		{stateCall, `{"value":64}`, `{"value":16}`, "is pending, but"},
		{stateCall, pool, pool + `,{` + ours + volume32, "listed twice"},
	} {
		if err := check(strings.Replace(c.call, c.old, c.changed, 1), true); err == nil ||
			!strings.Contains(err.Error(), c.want) {
			t.Errorf("%s as %s gave %v, want %q", c.old, c.changed, err, c.want)
		}
	}
}
