package provider

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stowage/stowage/checkpoint"
	"github.com/stowage/stowage/csiclient"
	"github.com/stowage/stowage/internal/core/mountdir"
	"github.com/stowage/stowage/internal/core/record"
	"github.com/stowage/stowage/mesos"
)

const slowCall = 50 * time.Millisecond

// slowPlugin takes slowCall to stage and again to publish, which it does with a link.
type slowPlugin struct {
	*instantPlugin
	published chan struct{}
}

func (slowPlugin) Capabilities(context.Context) (csiclient.Capabilities, error) {
	return csiclient.Capabilities{Stage: true, GetCapacity: true}, nil
}

func (slowPlugin) NodeStage(context.Context, csiclient.Attachment) error {
	time.Sleep(slowCall)
	return nil
}

func (p slowPlugin) NodePublish(_ context.Context, a csiclient.Attachment) error {
	time.Sleep(slowCall)
	p.published <- struct{}{}
	return os.Symlink(a.StagingPath, a.TargetPath)
}

func BenchmarkRebootWith500UsedVolumes(b *testing.B) {
	const volumes = 500
	var firstOffer, allBack time.Duration
	for b.Loop() {
		slow := slowPlugin{&instantPlugin{}, make(chan struct{}, volumes)}
		r := &rig{TB: b, dir: b.TempDir(), plugin: slow.instantPlugin, wrapped: slow}
		var writes []checkpoint.Write
		for n := range volumes {
			v := &record.Volume{
				Id: fmt.Sprint(n), State: record.State_PUBLISHED, BootId: "before", PublishRequired: true,
				Class: &record.Class{Capability: &mesos.VolumeCapability{
					AccessMode: &mesos.VolumeCapability_AccessMode{
						Mode: mesos.VolumeCapability_AccessMode_SINGLE_NODE_WRITER.Enum(),
					},
				}},
			}
			value, err := proto.Marshal(v)
			r.must(errors.Join(err, mountdir.Dir(r.dir).Prepare(v, csiclient.Capabilities{Stage: true})))
			writes = append(writes, checkpoint.Write{Bucket: record.Volumes, Key: v.GetId(), Value: value})
		}
		store, err := checkpoint.Open(filepath.Join(r.dir, "state.db"))
		r.must(err)
		r.must(errors.Join(store.Commit(writes...), store.Close()))

		began := time.Now()
		r.start()
		firstOffer += time.Since(began)
		for range volumes {
			<-slow.published
		}
		allBack += time.Since(began)
		r.stop()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(firstOffer.Seconds()/float64(b.N), "first-offer-s")
	b.ReportMetric(allBack.Seconds()/float64(b.N), "all-back-s")
	b.ReportMetric((2*volumes*slowCall).Seconds()*float64(b.N)/allBack.Seconds(), "times-faster")
}
