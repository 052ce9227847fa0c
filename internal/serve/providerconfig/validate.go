package providerconfig

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/serve/launcher"
	"github.com/stowage/stowage/mesos"
)

const (
	controllerService = mesos.CSIPluginContainerInfo_CONTROLLER_SERVICE
	nodeService       = mesos.CSIPluginContainerInfo_NODE_SERVICE
	maxContainerID    = 242
	// maxName keeps TYPE.NAME.UUID.json, and its temporary twin, within a file name.
	maxName = 150
)

var (
	plainName  = regexp.MustCompile(`^[A-Za-z0-9_]+$`)
	dottedName = regexp.MustCompile(`^[A-Za-z0-9_]+(\.[A-Za-z0-9_]+)*$`)
	secretName = regexp.MustCompile(`(?i)(password|passwd|secret|token|(access|api|private|secret)_?key)$`)
)

// validator keeps the first error, and every warning.
type validator struct {
	doc      *document.Document
	err      error
	warnings []string
}

func (v *validator) refuse(path, format string, args ...any) {
	if v.err == nil {
		v.err = v.doc.Errorf(path, format, args...)
	}
}

func (v *validator) warn(path, format string, args ...any) {
	v.warnings = append(v.warnings, v.doc.Errorf(path, format, args...).Error())
}

func (v *validator) name(path, name string) {
	if !plainName.MatchString(name) || len(name) > maxName {
		v.refuse(path, "%.60q is not a name: use up to %d letters, digits and underscores", name, maxName)
	}
}

func (v *validator) provider(info *mesos.ResourceProviderInfo) {
	if info.GetType() != ProviderType {
		v.refuse("type", "the type of a storage provider is %q, not %.60q", ProviderType, info.GetType())
	}
	v.name("name", info.GetName())
	if info.Id != nil {
		v.refuse("id", "the agent assigns the ID: leave it out")
	}
	for i, attribute := range info.Attributes {
		v.attribute(fmt.Sprintf("attributes[%d]", i), attribute)
	}
	v.reservations(info.DefaultReservations)
	if info.Storage == nil {
		v.refuse("storage", "this key is missing: it names the CSI plugin")
		return
	}
	if seconds := info.Storage.GetReconciliationIntervalSeconds(); seconds > 0 && seconds < 0.01 {
		v.refuse("storage.reconciliation_interval_seconds", "%v is too short: use 0.01 or more, or 0 for never", seconds)
	}
	v.plugin(info)
}

func (v *validator) attribute(path string, a *mesos.Attribute) {
	if a.GetName() == "" {
		v.refuse(path+".name", "the name is empty")
	}
	v.valueOfType(path, a.GetType(), map[mesos.Value_Type]bool{
		mesos.Value_SCALAR: a.Scalar != nil,
		mesos.Value_RANGES: a.Ranges != nil,
		mesos.Value_SET:    a.Set != nil,
		mesos.Value_TEXT:   a.Text != nil,
	})
	if a.GetType() == mesos.Value_SET {
		v.refuse(path+".type", "Mesos has no attributes of the type SET")
	}
}

func (v *validator) valueOfType(path string, valueType mesos.Value_Type, present map[mesos.Value_Type]bool) {
	for other, has := range present {
		if has != (other == valueType) {
			v.refuse(path+".type", "the type %s needs the key %q, and no other value", valueType,
				strings.ToLower(valueType.String()))
		}
	}
}

func (v *validator) reservations(stack []*mesos.Resource_ReservationInfo) {
	for i, reservation := range stack {
		path, role := fmt.Sprintf("default_reservations[%d]", i), reservation.GetRole()
		switch {
		case reservation.GetType() == mesos.Resource_ReservationInfo_UNKNOWN:
			v.refuse(path+".type", "a reservation needs a type: STATIC or DYNAMIC")
		case !validRole(role):
			v.refuse(path+".role",
				"%.60q is not a role to reserve for: use names joined by /, without spaces, none of them *, . or .., or starting with -",
				role)
		case i > 0 && reservation.GetType() == mesos.Resource_ReservationInfo_STATIC:
			v.refuse(path+".type", "only the first reservation may be STATIC")
		case i > 0 && !strings.HasPrefix(role, stack[i-1].GetRole()+"/"):
			v.refuse(path+".role", "%q must be a child of the role before it, %q", role, stack[i-1].GetRole())
		}
	}
}

func validRole(role string) bool {
	for part := range strings.SplitSeq(role, "/") {
		if slices.Contains([]string{"", ".", "..", "*"}, part) || part[0] == '-' ||
			strings.ContainsFunc(part, func(c rune) bool { return c <= ' ' || c == 0x7f }) {
			return false
		}
	}
	return true
}

func (v *validator) plugin(info *mesos.ResourceProviderInfo) {
	const path = "storage.plugin"
	plugin := info.Storage.Plugin
	if !dottedName.MatchString(plugin.GetType()) || len(plugin.GetType()) > maxName {
		v.refuse(path+".type",
			"%.60q is not a plugin type: use letters, digits and underscores, in parts joined by dots",
			plugin.GetType())
	}
	v.name(path+".name", plugin.GetName())
	if plugin.TargetPathRoot != nil {
		v.warn(path+".target_path_root", "this is ignored: the agent looks for volumes under its own work directory")
	}
	served := map[mesos.CSIPluginContainerInfo_Service]bool{}
	for i, container := range plugin.Containers {
		path := fmt.Sprintf("%s.containers[%d]", path, i)
		if !v.serve(path, served, container.Services...) {
			continue
		}
		if id := launcher.ContainerID(info, container); len(id) > maxContainerID {
			v.refuse(path, "the names make a container ID of %d characters, and Mesos' limit is %d", len(id),
				maxContainerID)
		}
		v.container(path, container)
	}
	for i, endpoint := range plugin.Endpoints {
		path := fmt.Sprintf("%s.endpoints[%d]", path, i)
		if _, err := csiclient.SocketPath(endpoint.GetEndpoint()); v.serve(path, served, endpoint.GetCsiService()) &&
			err != nil {
			v.refuse(path+".endpoint", "%w", err)
		}
	}
	if !served[nodeService] {
		v.refuse(path, "no entry of containers or endpoints offers NODE_SERVICE")
	} else if !served[controllerService] {
		v.warn(path,
			"nothing offers CONTROLLER_SERVICE, so volumes can be neither made nor listed; Mesos' built-in provider aborts the agent on such a config")
	}
}

// serve reports whether an entry is the first to offer one of its services.
func (v *validator) serve(
	path string,
	served map[mesos.CSIPluginContainerInfo_Service]bool,
	services ...mesos.CSIPluginContainerInfo_Service,
) (used bool) {
	for _, service := range services {
		if service != controllerService && service != nodeService {
			v.refuse(path, "a service is CONTROLLER_SERVICE or NODE_SERVICE")
		}
		used = used || !served[service]
		served[service] = true
	}
	if !used {
		v.warn(path, "this is not used: it offers no service that an earlier container or endpoint lacks")
	}
	return used
}

func (v *validator) container(path string, c *mesos.CSIPluginContainerInfo) {
	hasImage := c.GetContainer().GetMesos().GetImage() != nil || c.GetContainer().GetDocker() != nil
	if c.GetCommand().GetValue() == "" && !hasImage {
		v.refuse(path+".command", "a container needs a command with a value, or an image")
	}
	if c.GetContainer().GetMesos().GetImage() != nil {
		v.imageContainer(path+".container", c)
	}
	for i, variable := range c.GetCommand().GetEnvironment().GetVariables() {
		path := fmt.Sprintf("%s.command.environment.variables[%d]", path, i)
		if variable.GetSecret().GetValue() != nil ||
			variable.GetValue() != "" && secretName.MatchString(variable.GetName()) {
			v.warn(path, "%.60s looks like a secret, and the master shows it to whoever may list agents: use %s",
				variable.GetName(), secretsKey)
		}
	}
	if len(c.Resources) == 0 {
		v.warn(path, "most agents launch no container without resources: add cpus and mem")
	}
	for i, r := range c.Resources {
		path := fmt.Sprintf("%s.resources[%d]", path, i)
		v.valueOfType(path, r.GetType(), map[mesos.Value_Type]bool{
			mesos.Value_SCALAR: r.Scalar != nil,
			mesos.Value_RANGES: r.Ranges != nil,
			mesos.Value_SET:    r.Set != nil,
			mesos.Value_TEXT:   false,
		})
		if r.GetScalar().GetValue() < 0 {
			v.refuse(path+".scalar", "the amount is negative")
		}
		if r.Upgraded().LastReservation() != nil || r.Revocable != nil || r.IsPersistent() {
			v.refuse(path, "a plugin's resources may not be reserved, revocable or persistent")
		}
	}
}

// imageContainer refuses a shared mount beside an image. Mesos unmounts the old root as it enters the image, and the
// shared mount would carry that to the host.
func (v *validator) imageContainer(path string, c *mesos.CSIPluginContainerInfo) {
	if slices.Contains(c.Services, nodeService) {
		v.refuse(path+".mesos.image", "Mesos cannot run NODE_SERVICE from an image: it would unmount the plugin's volumes "+
			"from the host. Use a command without an image, or run the image with Docker or Podman and name its socket under endpoints")
	}
	for i, volume := range c.GetContainer().GetVolumes() {
		if volume.GetSource().GetHostPath().GetMountPropagation().GetMode() == mesos.MountPropagation_BIDIRECTIONAL {
			v.refuse(fmt.Sprintf("%s.volumes[%d]", path, i),
				"a container with an image cannot have a BIDIRECTIONAL volume: Mesos would unmount what the host has below it")
		}
	}
}

// decodeSecrets quotes no value, in case somebody wrote the secret in place of its path.
func decodeSecrets(doc *document.Document, files *csiclient.SecretFiles) error {
	if len(doc.Keys()) == 0 && doc.Text("") != "" {
		return doc.Errorf("", `expected a mapping such as {"default": "/etc/stowage/secrets/NAME.json"}`)
	}
	if err := doc.DecodeStrict(files); err != nil {
		return err
	}
	for _, key := range doc.Keys() {
		if doc.Has(key) && !filepath.IsAbs(doc.Text(key)) {
			return doc.Errorf(key, "expected the absolute path of a file or directory that holds the secrets")
		}
	}
	return nil
}
