package nfsspec

import (
	"fmt"
	"net/netip"
	"slices"
)

var (
	everyClient = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}
	// No TCP connection comes from a multicast or broadcast address.
	noClient = []netip.Prefix{
		netip.MustParsePrefix("224.0.0.0/4"),
		netip.MustParsePrefix("255.255.255.255/32"),
		netip.MustParsePrefix("ff00::/8"),
	}
)

// Vet refuses the rules of valid settings that can never match a client.
func (s Settings) Vet() error {
	for i, export := range s.Exports {
		var earlier []netip.Prefix
		for j, rule := range export.Clients {
			field := fmt.Sprintf("exports[%d].clients[%d]", i, j)
			var own []netip.Prefix
			for k, address := range rule.Addresses {
				networks, at := networksOf(address), fmt.Sprintf("%s.addresses[%d]", field, k)
				switch {
				case covers(noClient, networks...):
					return faultAt(at, "%s can never match: no client has a multicast or broadcast address", address)
				case covers(earlier, networks...):
					return faultAt(at, "%s can never match, because earlier rules cover it and the first match counts: "+
						"put the narrower rule first", address)
				}
				own = append(own, networks...)
			}
			if !slices.ContainsFunc(own, s.reachableFrom) {
				return faultAt(field, "can never match: the server is bound to %s, of the other IP version", s.Bind)
			}
			earlier = append(earlier, own...)
		}
	}
	return nil
}

func (s Settings) reachableFrom(network netip.Prefix) bool {
	bound, err := netip.ParseAddr(s.Bind)
	return err != nil || bound.IsUnspecified() || bound.Unmap().Is4() == network.Addr().Is4()
}

// networksOf takes a valid address of a rule.
func networksOf(address string) []netip.Prefix {
	if ip, err := netip.ParseAddr(address); err == nil {
		return []netip.Prefix{netip.PrefixFrom(ip.Unmap(), ip.Unmap().BitLen())}
	}
	if network, err := netip.ParsePrefix(address); err == nil {
		return []netip.Prefix{network}
	}
	return everyClient
}

// covers reports whether every address of the networks is in one of the set.
func covers(set []netip.Prefix, networks ...netip.Prefix) bool {
	for _, network := range networks {
		overlapping := slices.DeleteFunc(slices.Clone(set), func(other netip.Prefix) bool {
			return !other.Overlaps(network)
		})
		whole := slices.ContainsFunc(overlapping, func(other netip.Prefix) bool { return other.Bits() <= network.Bits() })
		if !whole && (len(overlapping) == 0 || !covers(overlapping, halves(network)...)) {
			return false
		}
	}
	return true
}

func halves(network netip.Prefix) []netip.Prefix {
	bits, bytes := network.Bits(), network.Addr().AsSlice()
	bytes[bits/8] |= 0x80 >> (bits % 8)
	upper, _ := netip.AddrFromSlice(bytes) // the bytes came from an address
	return []netip.Prefix{netip.PrefixFrom(network.Addr(), bits+1), netip.PrefixFrom(upper, bits+1)}
}
