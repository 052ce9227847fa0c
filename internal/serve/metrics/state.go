package metrics

import (
	"cmp"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/core/record"
)

// Node returns the present state, as the admin API would.
type Node func() (node.Status, []node.Volume, []node.Operation)

// neverImported is the state of a volume that the plugin lists and that no operation has touched.
const neverImported = "PRE_EXISTING"

var (
	buildInfo = prometheus.NewDesc("stowage_build_info",
		"Always 1; the label is Stowage's version.", []string{"version"}, nil)
	nodeProblems = prometheus.NewDesc("stowage_problems",
		"Configs, profile documents and the like that cannot be used.", nil, nil)
	workerCrashes = prometheus.NewDesc("stowage_worker_crashes_total",
		"Crashes of the process in which the providers run.", nil, nil)
	providerReady = prometheus.NewDesc("stowage_provider_ready",
		"1 while the provider is subscribed and can work.", []string{"provider"}, nil)
	providerWarnings = prometheus.NewDesc("stowage_provider_warnings",
		"Troubles that leave the provider working.", []string{"provider"}, nil)
	pluginReady = prometheus.NewDesc("stowage_plugin_ready",
		"1 while the CSI plugin says that it is ready.", []string{"provider"}, nil)
	operationsPending = prometheus.NewDesc("stowage_operations_pending",
		"Operations that have been accepted and have not ended.", []string{"provider", "operation"}, nil)
	volumesByState   = prometheus.NewDesc("stowage_volumes", "Volumes, by CSI state.", []string{"provider", "state"}, nil)
	volumesInTrouble = prometheus.NewDesc("stowage_volumes_with_problems",
		"Volumes whose last call failed, or that the plugin calls abnormal.", []string{"provider"}, nil)
)

type stateCollector struct{ node Node }

// Describe sends nothing, so that registering does not ask a node that is still being built.
func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (c stateCollector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	status, volumes, operations := c.node()
	gauge(buildInfo, 1, status.Version)
	gauge(nodeProblems, len(status.Problems))
	out <- prometheus.MustNewConstMetric(workerCrashes, prometheus.CounterValue, float64(status.Worker.Crashes))

	type key struct{ provider, label string }
	pending, states, troubled := map[key]int{}, map[key]int{}, map[string]int{}
	for _, operation := range operations {
		if operation.State == "PENDING" {
			pending[key{operation.Provider, strings.ToLower(operation.Type)}]++
		}
	}
	for _, volume := range volumes {
		collectUsage(out, volume)
		states[key{volume.Provider, cmp.Or(volume.State, neverImported)}]++
		if volume.Problem != "" {
			troubled[volume.Provider]++
		}
	}
	for _, p := range status.Providers {
		gauge(providerReady, oneIf(p.Ready), p.Name)
		gauge(pluginReady, oneIf(p.Plugin.Ready), p.Name)
		gauge(providerWarnings, len(p.Warnings), p.Name)
		gauge(volumesInTrouble, troubled[p.Name], p.Name)
		for _, operation := range operationTypes {
			gauge(operationsPending, pending[key{p.Name, operation}], p.Name, operation)
		}
		for number, state := range record.State_name {
			if record.State(number) == record.State_UNKNOWN {
				state = neverImported
			}
			gauge(volumesByState, states[key{p.Name, state}], p.Name, state)
		}
	}
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
