package mesos

import "strings"

// ContainerPrefix starts the ID of each of a provider's plugin containers. It is the cid_prefix claim of its token.
func (x *ResourceProviderInfo) ContainerPrefix() string {
	return strings.ReplaceAll(x.GetType(), ".", "-") + "-" + x.GetName() + "--"
}
