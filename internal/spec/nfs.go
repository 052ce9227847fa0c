package spec

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/base/version"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/spec/nfsspec"
	"github.com/stowage/stowage/internal/spec/placement"
	"github.com/stowage/stowage/mesos"
)

// An NFS server's ports, in order.
const (
	NFSPort = iota
	ControlPort
)

// NFS is one NFS-Ganesha server and the volumes that it shares.
type NFS struct {
	Kind        string            `json:"kind"`
	Name        string            `json:"name"`
	Port        uint16            `json:"port,omitempty"`
	Bind        string            `json:"bind,omitempty"`
	LogLevel    string            `json:"logLevel,omitempty"`
	CPUs        CPUs              `json:"cpus"`
	Mem         size.Bytes        `json:"mem"`
	Placement   placement.Rule    `json:"placement,omitzero"`
	Labels      map[string]string `json:"labels,omitempty"`
	MinReady    *Seconds          `json:"minReadySeconds,omitempty"`
	GracePeriod *Duration         `json:"gracePeriod,omitempty"`
	Exports     []Export          `json:"exports"`
}

// Export shares one volume. With a size, the volume is made if it is absent.
type Export struct {
	Volume   string         `json:"volume"`
	Size     size.Bytes     `json:"size,omitempty"`
	Profile  string         `json:"profile,omitempty"`
	AutoGrow *AutoGrow      `json:"autoGrow,omitempty"`
	Path     string         `json:"path"`
	ID       uint16         `json:"id,omitempty"`
	Clients  []nfsspec.Rule `json:"clients,omitempty"`
}

func defaultNFS() *NFS { return &NFS{CPUs: 0.25, Mem: 512 << 20} }

func (n *NFS) normalize() {
	n.Kind = KindNFS
	n.LogLevel = strings.TrimPrefix(strings.ToLower(n.LogLevel), "niv_")
	for i := range n.Exports {
		export := &n.Exports[i]
		if export.Path = cmp.Or(export.Path, "/"+export.Volume); export.Path != "/" {
			export.Path = strings.TrimSuffix(export.Path, "/")
		}
		for j, rule := range export.Clients {
			export.Clients[j].Access, export.Clients[j].Squash = strings.ToLower(rule.Access), strings.ToLower(rule.Squash)
		}
	}
}

func (n *NFS) shape() Shape {
	return Shape{
		Kind: KindNFS, Name: n.Name, Replicas: 1, Placement: n.Placement, CPUs: float64(n.CPUs), Mem: n.Mem,
		MinReady: minReady(n.MinReady),
		Ports:    []Port{NFSPort: {Name: "nfs", Number: n.Port}, ControlPort: {Name: "control"}}, KeepsPort: true,
	}
}

func (n *NFS) volumes() []Volume {
	volumes := make([]Volume, len(n.Exports))
	for i, export := range n.Exports {
		volumes[i] = Volume{
			Name: export.Volume, Size: export.Size, Profile: export.Profile, Path: nfsspec.VolumePath(export.Volume),
			AutoGrow: export.AutoGrow, Field: fmt.Sprintf("exports[%d]", i),
		}
	}
	return volumes
}

func (n *NFS) exports() []nfsspec.Export {
	exports := make([]nfsspec.Export, len(n.Exports))
	for i, export := range n.Exports {
		exports[i] = nfsspec.Export{
			ID:      cmp.Or(export.ID, nfsspec.DefaultID(export.Volume)),
			Volume:  export.Volume,
			Path:    export.Path,
			Clients: export.Clients,
		}
	}
	return exports
}

// Settings is the part of a server's settings that comes from its spec.
func (n *NFS) Settings() nfsspec.Settings {
	return nfsspec.Settings{
		Format: nfsspec.Format, Name: n.Name, Bind: n.Bind, Port: n.Port, LogLevel: cmp.Or(n.LogLevel, "event"),
		GraceSeconds: int(n.GracePeriod.or(90*time.Second) / time.Second), Exports: n.exports(),
	}
}

func (n *NFS) validate() error {
	if err := validateCommon(n.Name, n.CPUs, n.Mem, n.Placement); err != nil {
		return err
	}
	if len(n.Exports) > maxListed {
		return Faultf("exports", "has more than %d entries", maxListed)
	}
	for i, export := range n.Exports {
		switch field := fmt.Sprintf("exports[%d]", i); {
		case export.Volume == "":
			return Faultf(field, "needs a volume")
		case naming.CheckName(export.Volume) != nil:
			return Faultf(field+".volume", "%v", naming.CheckName(export.Volume))
		case export.Size > maxBytes:
			return Faultf(field+".size", "must be at most %s", maxBytes)
		case export.Profile != "" && export.Size == 0:
			return Faultf(field+".profile", "has a meaning only with a size, for a volume that is to be made")
		}
		if err := export.AutoGrow.validate(fmt.Sprintf("exports[%d].autoGrow", i), export.Size); err != nil {
			return err
		}
	}
	for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
		if key == "" || strings.HasPrefix(key, "stowage.") {
			return Faultf("labels", "the key %q is empty or starts with Stowage's own prefix", key)
		}
	}
	if grace := n.GracePeriod.or(0); grace > 0 && grace < time.Second {
		return Faultf("gracePeriod", "must be 0, or from 1 to 180 seconds")
	}
	settings := n.Settings()
	if fault, ok := errors.AsType[*nfsspec.FieldError](settings.Validate()); ok {
		return Faultf(fault.Field, "%v", fault.Err)
	}
	return validateText("exports", encode(settings))
}

func encode(settings nfsspec.Settings) string {
	encoded, _ := json.Marshal(settings) // plain data always has a JSON form
	return string(encoded)
}

// ControlAddress is where the task of a server on this host listens for new rules.
func ControlAddress(host string, ports []uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(ports[ControlPort])))
}

// complete runs Stowage's own program without a shell, so nothing in the spec is ever read as a command.
func (n *NFS) complete(task *mesos.TaskInfo, launch Launch) {
	settings := n.Settings()
	settings.Port, settings.Control = launch.PortNumbers[NFSPort], ControlAddress(launch.Address, launch.PortNumbers)
	settings.Role, settings.Key, settings.Task, settings.Generation = launch.Role, launch.Key, launch.TaskID, launch.Generation
	variables := identityVariables(n.Name, "", 0, nil, nil)
	variables[nfsspec.SettingsVariable] = encode(settings)
	run := func(args ...string) *mesos.CommandInfo {
		return &mesos.CommandInfo{
			Shell:     new(false),
			Value:     &launch.Binary,
			Arguments: append([]string{launch.Binary, "nfs-server"}, args...),
		}
	}
	task.Command = run()
	task.Command.User, task.Command.Environment = new("root"), environment(variables)

	check := HealthCheck{Interval: new(Duration(5 * time.Second)), GracePeriod: new(Duration(time.Minute)), Failures: 6}
	task.HealthCheck = check.info(nil, nil)
	task.HealthCheck.Command = run("--probe", settings.LocalAddress())
	task.Discovery = discovery(discoveryName(n.Name, "", 0), version.Version)
	task.KillPolicy = killPolicy(30 * time.Second)
}
