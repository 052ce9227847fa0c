package spec

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/stowage/stowage/mesos"
)

// HealthCheck is either of a member's checks. Exactly one of Command, TCP and HTTP is set.
type HealthCheck struct {
	Command string `json:"command,omitempty"`
	TCP     *Probe `json:"tcp,omitempty"`
	HTTP    *Probe `json:"http,omitempty"`

	Interval    *Duration `json:"interval,omitempty"`
	Timeout     *Duration `json:"timeout,omitempty"`
	GracePeriod *Duration `json:"gracePeriod,omitempty"`
	Failures    uint32    `json:"failures,omitempty"`
}

// Probe is a connection to one of the member's ports.
type Probe struct {
	// Port is the name or number of an entry in ports; the first if it is empty.
	Port string `json:"port,omitempty"`
	Path string `json:"path,omitempty"`
}

var urlPath = regexp.MustCompile(`^/[A-Za-z0-9._~/?&=%+:,-]*$`)

func (p *Probe) index(ports []Port) int {
	return slices.IndexFunc(ports, func(port Port) bool {
		return p.Port == "" || p.Port == port.Name || port.Number != 0 && p.Port == strconv.Itoa(int(port.Number))
	})
}

func (h *HealthCheck) validate(key string, ports []Port) error {
	if h == nil {
		return nil
	}
	probe, field := h.TCP, key+".tcp"
	if h.HTTP != nil {
		probe, field = h.HTTP, key+".http"
	}
	switch {
	case (h.Command == "") == (probe == nil) || h.TCP != nil && h.HTTP != nil:
		return Faultf(key, "needs exactly one of command, tcp and http")
	case h.Interval.or(time.Second) == 0:
		return Faultf(key+".interval", "must be above zero")
	case h.Timeout.or(time.Second) == 0:
		return Faultf(key+".timeout", "must be above zero")
	case probe == nil:
		return validateText(key+".command", h.Command)
	case probe.index(ports) < 0:
		return Faultf(field+".port", "must name an entry of ports")
	case probe.Path != "" && h.TCP != nil:
		return Faultf(field+".path", "has a meaning for http only")
	case probe.Path != "" && !urlPath.MatchString(probe.Path):
		return Faultf(field+".path", "%q is not a path like /healthz", probe.Path)
	}
	return nil
}

// info is the check as Mesos takes it, less what it runs if that is a command.
func (h *HealthCheck) info(ports []Port, numbers []uint16) *mesos.HealthCheck {
	check := &mesos.HealthCheck{
		Type:                mesos.HealthCheck_COMMAND.Enum(),
		DelaySeconds:        new(0.0),
		IntervalSeconds:     new(h.Interval.or(2 * time.Second).Seconds()),
		TimeoutSeconds:      new(h.Timeout.or(10 * time.Second).Seconds()),
		GracePeriodSeconds:  new(h.GracePeriod.or(5 * time.Minute).Seconds()),
		ConsecutiveFailures: new(cmp.Or(h.Failures, 5)),
	}
	switch {
	case h.TCP != nil:
		check.Type = mesos.HealthCheck_TCP.Enum()
		check.Tcp = &mesos.HealthCheck_TCPCheckInfo{Port: new(uint32(numbers[h.TCP.index(ports)]))}
	case h.HTTP != nil:
		check.Type = mesos.HealthCheck_HTTP.Enum()
		check.Http = &mesos.HealthCheck_HTTPCheckInfo{
			Port: new(uint32(numbers[h.HTTP.index(ports)])),
			Path: new(cmp.Or(h.HTTP.Path, "/")),
		}
	}
	return check
}
