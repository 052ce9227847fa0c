package main

import (
	"context"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/mesos/resourceprovider"
)

// runProvider offers one pool, and answers each operation as a CREATE_DISK that has finished.
func runProvider(ctx context.Context, agentURL string) error {
	agent, err := mesos.NewClient(agentURL, nil)
	if err != nil {
		return err
	}
	stream, err := agent.Subscribe(ctx, mesos.ProviderAPI, &resourceprovider.Call{
		Type: resourceprovider.Call_SUBSCRIBE.Enum(),
		Subscribe: &resourceprovider.Call_Subscribe{
			ResourceProviderInfo: &mesos.ResourceProviderInfo{
				Type: new("org.apache.mesos.rp.local.storage"),
				Name: new("local"),
			},
		},
	})
	if err != nil {
		return err
	}
	defer stream.Close()
	var id *mesos.ResourceProviderID
	for {
		var event resourceprovider.Event
		if err := stream.Receive(&event); err != nil {
			return err
		}
		var call *resourceprovider.Call
		switch event.GetType() {
		case resourceprovider.Event_SUBSCRIBED:
			id = event.GetSubscribed().GetProviderId()
			call = announcePool(id)
		case resourceprovider.Event_APPLY_OPERATION:
			call = finish(id, event.GetApplyOperation())
		default:
			continue
		}
		if err := stream.Send(ctx, call); err != nil {
			return err
		}
	}
}

func announcePool(id *mesos.ResourceProviderID) *resourceprovider.Call {
	pool := mesos.Scalar("disk", mesos.QuantityOfBytes(capacityBytes).Float())
	pool.ProviderId, pool.Disk = id, &mesos.Resource_DiskInfo{Source: &mesos.Resource_DiskInfo_Source{
		Type: mesos.Resource_DiskInfo_Source_RAW.Enum(), Vendor: new("test.foreign.local"), Profile: new("default"),
	}}
	return &resourceprovider.Call{
		Type:               resourceprovider.Call_UPDATE_STATE.Enum(),
		ResourceProviderId: id,
		UpdateState: &resourceprovider.Call_UpdateState{
			Resources:           []*mesos.Resource{pool},
			ResourceVersionUuid: mesos.NewUUID(),
		},
	}
}

// finish gives the disk every field that a real provider would, since Mesos' cost depends on them.
func finish(id *mesos.ResourceProviderID, apply *resourceprovider.Event_ApplyOperation) *resourceprovider.Call {
	create, volumeID := apply.GetInfo().GetCreateDisk(), apply.GetOperationUuid().Text()
	disk := create.GetSource()
	source := disk.Source()
	source.Type, source.Id, source.Metadata = create.TargetType, &volumeID, mesos.LabelsOf(contextOf(volumeID))
	source.Mount = &mesos.Resource_DiskInfo_Source_Mount{Root: new("./csi/test.foreign/local/mounts")}
	status := &mesos.OperationStatus{
		State: mesos.OperationState_OPERATION_FINISHED.Enum(), OperationId: apply.GetInfo().GetId(), Uuid: mesos.NewUUID(),
		ResourceProviderId: id, ConvertedResources: []*mesos.Resource{disk},
	}
	return &resourceprovider.Call{
		Type: resourceprovider.Call_UPDATE_OPERATION_STATUS.Enum(), ResourceProviderId: id,
		UpdateOperationStatus: &resourceprovider.Call_UpdateOperationStatus{
			FrameworkId:   apply.GetFrameworkId(),
			OperationUuid: apply.GetOperationUuid(),
			Status:        status,
			LatestStatus:  status,
		},
	}
}
