// Command sharer is a framework for tests. It runs a script on the only volume, which it first makes a shared one,
// because Mesos gives no other to a task read-only: sharer [-docker IMAGE] RW|RO USER SCRIPT
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"

	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/mesos"
)

var image = flag.String("docker", "", "an image to run the script in, with the Docker containerizer")

func main() {
	if flag.Parse(); flag.NArg() != 3 {
		log.Fatal("usage: sharer [-docker IMAGE] RW|RO USER SCRIPT")
	}
	mode := mesos.Volume_Mode(mesos.Volume_Mode_value[flag.Arg(0)])
	if err := run(context.Background(), mode, flag.Arg(1), flag.Arg(2)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, mode mesos.Volume_Mode, user, script string) error {
	master, err := mesos.NewClient("http://127.0.0.1:5050", nil)
	if err != nil {
		return err
	}
	owner := framework.Owner{Role: framework.DefaultRole}
	info := owner.Info("sharer", user, owner.ChildRole())
	info.Capabilities = append(info.Capabilities,
		&mesos.FrameworkInfo_Capability{Type: mesos.FrameworkInfo_Capability_SHARED_RESOURCES.Enum()})
	session, err := framework.Subscribe(ctx, master, info)
	if err != nil {
		return err
	}
	defer session.Close()

	launched := false
	for event := range session.Events() {
		status := event.GetUpdate().GetStatus()
		err = errors.Join(session.AcknowledgeTask(ctx, status),
			session.AcknowledgeOperation(ctx, event.GetUpdateOperationStatus().GetStatus()))
		if err != nil || status.GetState() == mesos.TaskState_TASK_FINISHED {
			return err
		}
		if status.GetState().Terminal() {
			return fmt.Errorf("%s: %s", status.GetState(), status.GetMessage())
		}
		for _, offer := range event.GetOffers().GetOffers() {
			var ops []*mesos.Offer_Operation
			if op := next(offer, mode, script); op != nil && !launched {
				ops, launched = append(ops, op), op.Launch != nil
			}
			if err := session.Accept(ctx, []*mesos.OfferID{offer.GetId()}, 0, ops...); err != nil {
				return err
			}
		}
	}
	return session.Err()
}

// next returns the step that the offer allows, if any: DESTROY, then CREATE as shared, then LAUNCH.
func next(offer *mesos.Offer, mode mesos.Volume_Mode, script string) *mesos.Offer_Operation {
	offered := offer.GetResources()
	i := slices.IndexFunc(offered, func(r *mesos.Resource) bool { return r.VolumeID() != "" })
	if i < 0 || !slices.ContainsFunc(offered, func(r *mesos.Resource) bool { return r.GetName() == "cpus" }) {
		return nil
	}
	volume, role := offered[i].Upgraded().Clone(), offer.GetAllocationInfo().GetRole()
	switch {
	case !volume.IsPersistent():
		volume.Shared = &mesos.Resource_SharedInfo{}
		volume.Disk.Persistence = &mesos.Resource_DiskInfo_Persistence{Id: new(framework.NameOf(volume))}
		volume.Disk.Volume = &mesos.Volume{ContainerPath: new("data"), Mode: mesos.Volume_RW.Enum()}
		return &mesos.Offer_Operation{
			Type:   mesos.Offer_Operation_CREATE.Enum(),
			Create: &mesos.Offer_Operation_Create{Volumes: []*mesos.Resource{volume}},
		}
	case volume.Shared == nil:
		return framework.Retreat(volume)
	}
	volume.Disk.Volume.Mode = &mode
	var container *mesos.ContainerInfo
	if *image != "" {
		container = &mesos.ContainerInfo{Type: mesos.ContainerInfo_DOCKER.Enum(), Docker: &mesos.ContainerInfo_DockerInfo{Image: image}}
	}
	return &mesos.Offer_Operation{
		Type: mesos.Offer_Operation_LAUNCH.Enum(),
		Launch: &mesos.Offer_Operation_Launch{TaskInfos: []*mesos.TaskInfo{{
			Name:      new("sharer"),
			TaskId:    &mesos.TaskID{Value: new("sharer")},
			AgentId:   offer.GetAgentId(),
			Container: container,
			Command:   &mesos.CommandInfo{Value: &script},
			Resources: []*mesos.Resource{
				volume, mesos.Scalar("cpus", 0.1).AllocatedTo(role), mesos.Scalar("mem", 64).AllocatedTo(role),
			},
		}}},
	}
}
