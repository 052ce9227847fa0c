package cluster

import (
	"net"
	"strings"
)

// IP is the address at which the master reaches the agent, or "" if the master does not say.
func (h *Host) IP() string {
	_, address, _ := strings.Cut(h.pid, "@")
	ip, _, _ := net.SplitHostPort(address)
	return ip
}
