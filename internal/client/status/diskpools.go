package status

import (
	"fmt"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/spec"
)

// DiskPools describes the scheduler's disk pools. What runs, for a pool, is its spare disks.
func DiskPools(pools []schedulerapi.DiskPool) (services []Service) {
	for _, pool := range pools {
		service := Service{
			Name: pool.Spec.Name, Kind: spec.KindDiskPool, Created: pool.Created, Removing: pool.Removing,
			Placement: pool.Spec.Placement.String(),
		}
		if !pool.Removing {
			service.Spec = pool.Spec
		}
		for _, host := range pool.Hosts {
			service.Running += host.Spare
			service.Size += host.Wanted
		}
		services = append(services, service)
	}
	return services
}

func judgeDiskPools(pools []schedulerapi.DiskPool) (findings []Finding) {
	for _, pool := range pools {
		subject, before := "the disk pool "+pool.Spec.Name, len(findings)
		if pool.Problem != "" {
			findings = append(findings, Finding{
				Check: servicesCheck, Level: Error, Message: subject + " is held up: " + pool.Problem,
				Remedy: "compare its spec with stowage pool ls, and with the master's ACLs",
			})
		}
		spare, taken := 0, 0
		for _, host := range pool.Hosts {
			if spare, taken = spare+host.Spare, taken+host.Taken; host.Reason == "" {
				continue
			}
			finding := Finding{
				Host: host.Host, Check: servicesCheck, Level: Warning,
				Message: fmt.Sprintf("%s has %d of %d spare disks on this host: %s", subject, host.Spare, host.Wanted, host.Reason),
				Remedy:  "if it stays so, see stowage pool ls, or leave the host out of the pool's placement",
				Command: "stowage pool ls",
			}
			if host.Failing {
				finding.Level, finding.Remedy = Error, "see stowage operation ls, and check the profile; the pool keeps trying"
				finding.run("stowage", "operation", "ls", "--failed", "--host", host.Host)
			}
			findings = append(findings, finding)
		}
		if len(findings) == before {
			findings = append(findings, Finding{
				Check: servicesCheck, Level: OK, Message: fmt.Sprintf("%s: %d spare, %d taken", pool.Spec.Name, spare, taken),
			})
		}
	}
	return findings
}
