package engine

import (
	"errors"
	"maps"
	"math/big"
	"slices"

	"github.com/stowage/stowage/mesos"
)

const highestPort = 65535

// bag is a mesos.ResourceSet that can also hold ranges of ports. The zero value is empty.
type bag struct {
	scalars mesos.ResourceSet
	ranges  map[mesos.Kind]portSet
}

// portSet has a bit for each port. Its bits are never changed in place.
type portSet struct {
	like *mesos.Resource
	bits *big.Int
}

func bagOf(resources []*mesos.Resource) *bag {
	b := &bag{}
	b.add(resources...)
	return b
}

func (b *bag) empty() bool { return b.scalars.Len()+len(b.ranges) == 0 }

func (b *bag) add(resources ...*mesos.Resource) {
	b.scalars.Add(resources...)
	for kind, ports := range portSetsOf(resources) {
		if b.ranges == nil {
			b.ranges = map[mesos.Kind]portSet{}
		}
		if held, ok := b.ranges[kind]; ok {
			ports.bits.Or(ports.bits, held.bits)
		}
		b.ranges[kind] = ports
	}
}

func (b *bag) contains(resources ...*mesos.Resource) bool {
	return b.hasPorts(portSetsOf(resources)) && b.scalars.Contains(resources...)
}

func (b *bag) hasPorts(wanted map[mesos.Kind]portSet) bool {
	for kind, ports := range wanted {
		if held, ok := b.ranges[kind]; !ok || new(big.Int).AndNot(ports.bits, held.bits).Sign() != 0 {
			return false
		}
	}
	return true
}

// subtract removes all of the resources or, if one is lacking, none.
func (b *bag) subtract(resources ...*mesos.Resource) error {
	wanted := portSetsOf(resources)
	if !b.hasPorts(wanted) {
		return errors.New("some of the ports are not available")
	}
	if err := b.scalars.Subtract(resources...); err != nil {
		return err
	}
	for kind, ports := range wanted {
		if ports.bits.AndNot(b.ranges[kind].bits, ports.bits); ports.bits.Sign() == 0 {
			delete(b.ranges, kind)
		} else {
			b.ranges[kind] = ports
		}
	}
	return nil
}

// convert replaces one set of resources with another, or changes nothing.
func (b *bag) convert(from, to []*mesos.Resource) error {
	if err := b.subtract(from...); err != nil {
		return err
	}
	b.add(to...)
	return nil
}

// list returns resources that must not be modified.
func (b *bag) list() []*mesos.Resource {
	list := b.scalars.List()
	for _, kind := range slices.Sorted(maps.Keys(b.ranges)) {
		list = append(list, b.ranges[kind].resource())
	}
	return list
}

func portSetsOf(resources []*mesos.Resource) (sets map[mesos.Kind]portSet) {
	for _, r := range resources {
		for _, span := range r.GetRanges().GetRange() {
			if span.GetBegin() > span.GetEnd() || span.GetEnd() > highestPort {
				continue
			}
			if sets == nil {
				sets = map[mesos.Kind]portSet{}
			}
			kind := r.Kind()
			if _, ok := sets[kind]; !ok {
				sets[kind] = portSet{like: r, bits: new(big.Int)}
			}
			one := big.NewInt(1)
			bits := new(big.Int).Lsh(one, uint(span.GetEnd()-span.GetBegin()+1))
			sets[kind].bits.Or(sets[kind].bits, bits.Lsh(bits.Sub(bits, one), uint(span.GetBegin())))
		}
	}
	return sets
}

func (p portSet) resource() *mesos.Resource {
	var spans []*mesos.Value_Range
	for port := int(p.bits.TrailingZeroBits()); port < p.bits.BitLen(); port++ {
		switch {
		case p.bits.Bit(port) == 0:
		case port > 0 && p.bits.Bit(port-1) == 1:
			*spans[len(spans)-1].End++
		default:
			spans = append(spans, &mesos.Value_Range{Begin: new(uint64(port)), End: new(uint64(port))})
		}
	}
	r := p.like.Unallocated()
	r.Ranges = &mesos.Value_Ranges{Range: spans}
	return r
}
