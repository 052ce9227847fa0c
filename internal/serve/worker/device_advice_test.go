package worker

import (
	"context"
	"slices"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stowage/stowage/internal/api/node"
)

func TestOnlyAFailingPluginGetsAdviceOnDevices(t *testing.T) {
	var failures unexplainedFailures
	observe := failures.observe(func(string) func(error) { return func(error) {} })
	advice := func(context.Context) string { return "no devices" }
	for _, step := range []struct {
		call string
		code codes.Code
		want []string
	}{
		{"CreateVolume", codes.ResourceExhausted, nil},
		{"NodeStageVolume", codes.Internal, []string{"the plugin fails NodeStageVolume; no devices"}},
		{"Probe", codes.OK, []string{"the plugin fails NodeStageVolume; no devices"}},
		{"NodeStageVolume", codes.OK, nil},
	} {
		observe(step.call)(status.Error(step.code, "no"))
		got := adviseOnDevices(t.Context(), &node.Plugin{Ready: true}, failures.list(), advice)
		if !slices.Equal(got, step.want) {
			t.Errorf("after %s gave %s: %q", step.call, step.code, got)
		}
	}
	down := node.Plugin{Reason: "it exited"}
	if adviseOnDevices(t.Context(), &down, nil, advice); down.Reason != "it exited; no devices" {
		t.Errorf("the reason is %q", down.Reason)
	}
}
