package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/client/stdio"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

// runFailover is how long a task outlives a command that was killed or cut off.
const runFailover = 5 * time.Second

// Mount puts a volume at a path in the task's working directory.
type Mount struct{ Volume, Path string }

// Program is a command to run on volumes.
type Program struct {
	Argv   []string
	Mounts []Mount
	Where  Where
	// User may be empty.
	User     string
	Env      []*mesos.Environment_Variable
	CPUs     float64
	MemBytes int64
	stdio.Streams
}

// ParseMount reads NAME:PATH, or NAME alone for a path of the same name.
func ParseMount(text string) (Mount, error) {
	name, where, hasPath := strings.Cut(text, ":")
	if !hasPath {
		where = name
	}
	where = path.Clean(where)
	switch {
	case name == "":
		return Mount{}, errors.New("write it as NAME:PATH")
	case strings.Contains(where, ":"):
		return Mount{}, errors.New("write it as NAME:PATH; options such as :ro are not supported")
	// Mesos would skip any other path without a word, and the task would write to its sandbox.
	case strings.Contains(where, "/") || where == "." || where == "..":
		return Mount{}, fmt.Errorf("the path must be one name in the task's working directory, as in %s:data", name)
	case stdio.Taken(where):
		return Mount{}, fmt.Errorf("the path %s is taken by the task's output", where)
	}
	return Mount{Volume: name, Path: where}, nil
}

// Run runs a program and returns its exit status. starting limits the wait until it runs; the end of ctx kills it.
func (c *Client) Run(ctx, starting context.Context, program Program) (int, error) {
	if _, _, err := c.place(starting, program); err != nil && !errors.Is(err, errReplan) {
		return 0, err
	}
	if program.User == "" {
		program.User = currentUser()
	}
	r := &running{Client: c, program: program, info: c.frameworkInfo("stowage run", program.User, runFailover)}
	err := r.enlist(starting)
	if err != nil {
		return 0, err
	}
	defer func() {
		ctx, cancel := farewell(ctx)
		defer cancel()
		// If this fails, the failover timeout does the same.
		_ = r.Teardown(ctx)
		r.Close()
		if r.task != nil {
			c.tellGrownSizes(ctx, r.host, r.task.GetResources())
		}
	}()
	for pause := polling(); ; {
		status := 0
		r.task = nil
		switch err = r.launch(starting); {
		case err == nil:
			status, err = r.follow(ctx, starting)
		case r.task == nil && starting.Err() == nil && masterLost(err):
			// Nothing was launched, so a new framework can start over.
			r.Close()
			r.info.Id = nil
			err = cmp.Or(r.enlist(starting), errReplan)
		}
		if !errors.Is(err, errReplan) {
			return status, err
		}
		if err := r.idle(starting, pause.Next()); err != nil && !masterLost(err) {
			return 0, err
		}
	}
}

// enlist subscribes the program's framework, as soon as the master lets it.
func (r *running) enlist(ctx context.Context) error {
	return r.outlastingMaster(ctx, func() error {
		b, err := r.subscribe(ctx, r.info)
		if err == nil {
			r.bidder, r.info.Id = b, b.ID()
		}
		return err
	})
}

// place returns the host of a program and the resources that it will use there.
func (c *Client) place(ctx context.Context, program Program) (*cluster.Host, []*mesos.Resource, error) {
	hosts, err := c.Cluster.Hosts(ctx)
	if err != nil {
		return nil, nil, err
	}
	var host *cluster.Host
	var resources []*mesos.Resource
	for i, mount := range program.Mounts {
		for _, earlier := range program.Mounts[:i] {
			if earlier.Volume == mount.Volume || earlier.Path == mount.Path {
				return nil, nil, fmt.Errorf("%s:%s and %s:%s clash: each volume and each path may be named once",
					earlier.Volume, earlier.Path, mount.Volume, mount.Path)
			}
		}
		d, err := c.findUsable(ctx, hosts, mount.Volume, program.Where)
		switch {
		case err != nil:
			return nil, nil, err
		case d.Source().GetType() == mesos.Resource_DiskInfo_Source_BLOCK:
			return nil, nil, fmt.Errorf("volume %q is a block device, which Mesos cannot hand to a task", mount.Volume)
		case !d.IsPersistent():
			return nil, nil, fmt.Errorf("volume %q is incomplete: repeat the command that was making or removing it",
				mount.Volume)
		case host != nil && host != d.Host:
			return nil, nil, fmt.Errorf("a task runs on one host, but %q is on %s and %q on %s",
				program.Mounts[0].Volume, host.Name, mount.Volume, d.Host.Name)
		}
		if err := c.refuseInUse(ctx, d); err != nil {
			return nil, nil, err
		}
		host, resources = d.Host, append(resources, framework.MountedAt(d.Resource, stdio.SandboxPath(mount.Path)))
	}
	if why := unfit(host); why != "" {
		c.say("waiting for %s, which %s", host.Name, why)
		return nil, nil, errReplan
	}
	needs := []*mesos.Resource{mesos.Scalar("cpus", program.CPUs), mesos.Scalar("mem", framework.SizeOf(program.MemBytes).Float())}
	what := fmt.Sprintf("%v CPUs and %s of memory", program.CPUs, size.Format(program.MemBytes))
	if c.gather(host.Total, needs) == nil {
		return nil, nil, fmt.Errorf("%s does not have %s for role %s", host.Name, what, c.Cluster.Owner.Role)
	}
	compute := c.gather(unused(host).List(), needs)
	if compute == nil {
		c.say("waiting until %s has %s free", host.Name, what)
		return nil, nil, errReplan
	}
	return host, append(resources, compute...), nil
}

// gather covers the needs with parts of the resources, whatever reservations those have. It returns nil if it cannot.
func (c *Client) gather(resources, needs []*mesos.Resource) []*mesos.Resource {
	var parts []*mesos.Resource
	for _, need := range needs {
		left := need.Quantity()
		for _, r := range resources {
			if left > 0 && r.GetName() == need.GetName() && r.GetRevocable() == nil && c.Cluster.Owner.CanUse(r) {
				part := min(left, r.Quantity())
				parts, left = append(parts, r.WithQuantity(part)), left-part
			}
		}
		if left > 0 {
			return nil
		}
	}
	return parts
}

func (r *running) launch(ctx context.Context) error {
	host, resources, err := r.place(ctx, r.program)
	if err != nil {
		return err
	}
	owner := r.Cluster.Owner
	role := owner.Role
	if slices.ContainsFunc(resources, func(r *mesos.Resource) bool { return !owner.CanUse(r) }) {
		role = owner.ChildRole()
	}
	r.say("waiting for an offer of the volumes, CPU and memory on %s", host.Name)
	offers, err := r.acquire(ctx, host, role, resources...)
	if err != nil {
		return err
	}
	name := "run-" + uuid.NewString()[:8]
	r.relay = stdio.NewRelay(r.program.Streams)
	r.host, r.task = host, &mesos.TaskInfo{
		Name:    &name,
		TaskId:  &mesos.TaskID{Value: &name},
		AgentId: host.ID,
		Command: r.relay.Command(r.program.Argv),
	}
	if len(r.program.Env) > 0 {
		r.task.Command.Environment = &mesos.Environment{Variables: r.program.Env}
	}
	for _, resource := range resources {
		r.task.Resources = append(r.task.Resources, resource.AllocatedTo(role))
	}
	r.say("starting the task on %s", host.Name)
	return r.Accept(ctx, offers.ids(), 0, &mesos.Offer_Operation{
		Type:   mesos.Offer_Operation_LAUNCH.Enum(),
		Launch: &mesos.Offer_Operation_Launch{TaskInfos: []*mesos.TaskInfo{r.task}},
	})
}
