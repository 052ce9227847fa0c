package keeper

import (
	"context"

	"github.com/stowage/stowage/mesos"
	"github.com/stowage/stowage/provider"
)

// opened is a subscription that the agent has admitted.
type opened struct {
	info   *mesos.ResourceProviderInfo
	stream *mesos.Stream
	feed   feed
	// first is no higher than the number of the first event.
	first uint64
	// version is that of the last UPDATE_STATE of an earlier keeper.
	version []byte
}

// feed gives a subscription's events, and notes for the next keeper how far it has come.
type feed interface {
	next() (number uint64, event []byte, err error)
	settle(number uint64) error
	setVersion(version []byte) error
	// end closes the subscription. leave does not, if a next keeper can take it over.
	end()
	leave()
}

// directFeed lasts only as long as this process.
type directFeed struct {
	stream *mesos.Stream
	count  uint64
}

func subscribeDirectly(ctx context.Context, agent *mesos.Client, info *mesos.ResourceProviderInfo) (opened, error) {
	stream, err := provider.AgentAPI{Client: agent}.OpenStream(ctx, info)
	return opened{info: info, stream: stream, feed: &directFeed{stream: stream}, first: 1}, err
}

func (d *directFeed) next() (uint64, []byte, error) {
	event, err := d.stream.ReceiveEncoded()
	d.count++
	return d.count, event, err
}

func (*directFeed) settle(uint64) error     { return nil }
func (*directFeed) setVersion([]byte) error { return nil }
func (d *directFeed) end()                  { _ = d.stream.Close() }
func (d *directFeed) leave()                { d.end() }

// trimBytes is how much of a spool must be settled before it is freed.
const trimBytes = 64 << 10

// spooledFeed can be taken over at any moment.
type spooledFeed struct {
	*spool
	stream *mesos.Stream
	body   *body
	// unstore takes the spool out of systemd's store.
	unstore func()
	// starts has the cursors from the first event that may be unsettled to the next one to be read.
	starts []cursor
	saved  cursor
}

// next skips the events that an earlier keeper settled.
func (f *spooledFeed) next() (uint64, []byte, error) {
	for {
		event, err := f.stream.ReceiveEncoded()
		if err == nil {
			err = f.trim()
		}
		if err != nil {
			return 0, nil, err
		}
		number := f.starts[len(f.starts)-1].Number
		f.starts = append(f.starts, cursor{Number: number + 1, At: f.body.before(f.stream.Buffered())})
		if settled, err := f.isSettled(number); !settled || err != nil {
			return number, event, err
		}
	}
}

func (f *spooledFeed) trim() error {
	for len(f.starts) > 1 {
		if settled, err := f.isSettled(f.starts[0].Number); err != nil {
			return err
		} else if !settled {
			break
		}
		f.starts = f.starts[1:]
	}
	if f.starts[0].At.Offset-f.saved.At.Offset < trimBytes {
		return nil
	}
	f.saved = f.starts[0]
	return f.setCursor(f.saved)
}

func (f *spooledFeed) end() {
	f.hangUp()
	f.unstore()
	f.close()
}

func (f *spooledFeed) leave() { f.close() }
