package core

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/stowage/stowage/internal/base/size"
	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/spec"
	"github.com/stowage/stowage/mesos"
)

// stock is what is left of one host's resources while they are handed out.
type stock struct {
	// scalars holds CPUs, memory and pools. Those reserved for the role come first.
	scalars []lot
	ports   []span
}

type lot struct {
	from *mesos.Resource
	left mesos.Quantity
}

type span struct {
	from        *mesos.Resource
	first, last uint64
}

// share is what one member takes from a stock.
type share struct {
	resources []*mesos.Resource
	ports     []uint16
	// pools holds a part of a pool for each volume that is to be made.
	pools []*mesos.Resource
}

// demand is what a member needs of a host. A port of 0 is any port.
type demand struct {
	cpus, mem mesos.Quantity
	ports     []uint16
	volumes   []spec.Volume
	// luck varies the choice among free ports, so that one which a stranger holds is not tried for ever.
	luck uint64
}

// shortage is the first thing that a stock lacks, in the order in which a person would want to hear of it.
type shortage struct {
	kind   shortageKind
	amount mesos.Quantity
	port   uint16
	// profile is that of the pool which is lacking.
	profile string
}

type shortageKind int

const (
	noPool shortageKind = iota + 1
	noCPUs
	noMem
	noPort
)

func (s shortage) String() string {
	switch bytes := spaced(int64(s.amount.Float() * (1 << 20))); {
	case s.kind == noPool:
		return fmt.Sprintf("%s of profile %s", bytes, s.profile)
	case s.kind == noCPUs:
		return fmt.Sprintf("%v CPUs free", s.amount.Float())
	case s.kind == noMem:
		return bytes + " of memory free"
	case s.port == 0:
		return "a free port"
	default:
		return fmt.Sprintf("port %d free", s.port)
	}
}

func wholeMB(bytes size.Bytes) mesos.Quantity { return framework.SizeOf(int64(bytes)) }

func newStock(owner framework.Owner, resources []*mesos.Resource) stock {
	var s stock
	for _, r := range resources {
		switch name := r.GetName(); {
		case r.Revocable != nil || !owner.CanUse(r) && r.LastReservation().GetRole() != owner.ChildRole():
		case name == "cpus" || name == "mem" || r.IsPool() && owner.CanName(r):
			s.scalars = append(s.scalars, lot{r, r.Quantity()})
		case name == "ports":
			for _, ports := range r.GetRanges().GetRange() {
				s.ports = append(s.ports, span{r, max(ports.GetBegin(), 1), min(ports.GetEnd(), math.MaxUint16)})
			}
		}
	}
	slices.SortStableFunc(s.scalars, func(a, b lot) int {
		return cmp.Compare(len(b.from.Reservations), len(a.from.Reservations))
	})
	return s
}

func (s stock) clone() stock { return stock{slices.Clone(s.scalars), slices.Clone(s.ports)} }

// take returns the member's share and what is then left, or else what is lacking. Ports in avoid are taken only by number.
func (s stock) take(d demand, avoid map[uint16]bool) (share, stock, *shortage) {
	var taken share
	rest := s.clone()
	for _, volume := range d.volumes {
		pool := rest.takePool(volume.Profile, wholeMB(volume.Size))
		if pool == nil {
			return share{}, s, &shortage{kind: noPool, amount: wholeMB(volume.Size), profile: volume.Profile}
		}
		taken.pools = append(taken.pools, pool)
	}
	if !rest.takeScalar("cpus", d.cpus, &taken) {
		return share{}, s, &shortage{kind: noCPUs, amount: d.cpus}
	}
	if !rest.takeScalar("mem", d.mem, &taken) {
		return share{}, s, &shortage{kind: noMem, amount: d.mem}
	}
	for _, port := range d.ports {
		number := port
		if number == 0 {
			number = cmp.Or(rest.anyPort(avoid, d.luck), rest.anyPort(avoid, 0))
		}
		from := rest.takePort(uint64(number))
		if from == nil {
			return share{}, s, &shortage{kind: noPort, port: port}
		}
		held := from.Clone()
		held.Ranges = &mesos.Value_Ranges{
			Range: []*mesos.Value_Range{{Begin: new(uint64(number)), End: new(uint64(number))}},
		}
		taken.resources, taken.ports = append(taken.resources, held), append(taken.ports, number)
	}
	return taken, rest, nil
}

func (s *stock) takePool(profile string, amount mesos.Quantity) *mesos.Resource {
	for i := range s.scalars {
		if pool := &s.scalars[i]; pool.from.IsPool() && pool.from.Source().GetProfile() == profile && pool.left >= amount {
			pool.left -= amount
			return pool.from.WithQuantity(amount)
		}
	}
	return nil
}

func (s *stock) takeScalar(name string, amount mesos.Quantity, into *share) bool {
	for i := range s.scalars {
		if lot := &s.scalars[i]; lot.from.GetName() == name && min(lot.left, amount) > 0 {
			part := min(lot.left, amount)
			lot.left, amount = lot.left-part, amount-part
			into.resources = append(into.resources, lot.from.WithQuantity(part))
		}
	}
	return amount == 0
}

// anyPort counts down from the top, away from the numbers that people pick, and passes over skip of them. It returns 0 if there is none.
func (s *stock) anyPort(avoid map[uint16]bool, skip uint64) uint16 {
	for _, ports := range slices.SortedFunc(slices.Values(s.ports), func(a, b span) int { return cmp.Compare(b.last, a.last) }) {
		for port := ports.last; port >= ports.first; port-- {
			if avoid[uint16(port)] {
				continue
			}
			if skip == 0 {
				return uint16(port)
			}
			skip--
		}
	}
	return 0
}

func (s *stock) takePort(port uint64) *mesos.Resource {
	for i, ports := range s.ports {
		if ports.first <= port && port <= ports.last {
			s.ports[i].last = port - 1
			if port < ports.last {
				s.ports = append(s.ports, span{ports.from, port + 1, ports.last})
			}
			return ports.from
		}
	}
	return nil
}

// remove takes away resources that are in use.
func (s *stock) remove(used []*mesos.Resource) {
	for _, r := range used {
		for _, ports := range r.GetRanges().GetRange() {
			for port := ports.GetBegin(); r.GetName() == "ports" && port <= min(ports.GetEnd(), math.MaxUint16); port++ {
				s.takePort(port)
			}
		}
		for i := range s.scalars {
			if s.scalars[i].from.Kind() == r.Kind() {
				s.scalars[i].left -= r.Quantity()
			}
		}
	}
}

// spaced prints a size as it reads in a sentence: 64 MiB.
func spaced(bytes int64) string {
	text := size.Format(bytes)
	unit := strings.IndexFunc(text, unicode.IsLetter)
	return text[:unit] + " " + text[unit:]
}
