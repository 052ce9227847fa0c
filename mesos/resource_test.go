package mesos

import (
	"math"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
)

func parse(t *testing.T, fields string) *Resource {
	t.Helper()
	r := &Resource{}
	if err := UnmarshalJSON([]byte(`{"name":"disk","type":"SCALAR","scalar":{"value":64},`+fields+`}`), r); err != nil {
		t.Fatal(err)
	}
	return r
}

func TestKindComparesWhatMesosCompares(t *testing.T) {
	source := func(fields string) string { return `"disk":{"source":{"type":"RAW"` + fields + `}}` }
	labels := func(a, b string) string {
		return source(`,"metadata":{"labels":[{"key":"` + a + `"},{"key":"` + b + `"}]}`)
	}
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{labels("a", "b"), labels("b", "a"), true},
		{`"disk":{"persistence":{"id":"p","principal":"x"}}`, `"disk":{"persistence":{"id":"p"},"volume":{"mode":"RO","container_path":"d"}}`, true},
		{`"allocation_info":{"role":"a"}`, `"allocation_info":{"role":"b"}`, true},
		{labels("a", "bc"), labels("ab", "c"), false},
		{source(``), source(`,"metadata":{}`), false},
		{source(``), source(`,"id":""`), false},
		{source(`,"id":"x"`), source(`,"profile":"x"`), false},
		{`"disk":{"persistence":{"id":"p"}}`, `"disk":{"persistence":{"id":"q"}}`, false},
		{`"shared":{}`, `"revocable":{}`, false},
		{`"provider_id":{"value":"a"}`, `"provider_id":{"value":"b"}`, false},
		{`"reservations":[{"role":"a"}]`, `"reservations":[{"role":"a","principal":"p"}]`, false},
	} {
		if got := parse(t, c.a).Same(parse(t, c.b)); got != c.same {
			t.Errorf("%s and %s: same is %v", c.a, c.b, got)
		}
	}
}

func TestPoolsSplitAndVolumesDoNot(t *testing.T) {
	pool, volume := parse(t,
		`"disk":{"source":{"type":"RAW","profile":"p"}}`), parse(t, `"disk":{"source":{"type":"RAW","id":"v"}}`)
	var set ResourceSet
	set.Add(pool, pool.AllocatedTo("role"), volume, volume, pool.WithQuantity(0))
	if set.Len() != 2 || set.Get(pool.Kind()).Quantity() != 128_000 || set.Get(volume.Kind()).Quantity() != 64_000 {
		t.Fatalf("the set is %v", set.List())
	}
	for name, lacking := range map[string][]*Resource{
		"half a volume":        {pool, volume.WithQuantity(32_000)},
		"a volume twice":       {volume, volume},
		"three times the pool": {pool, pool, pool},
	} {
		if err := set.Subtract(lacking...); err == nil || !set.Contains(pool, pool, volume) {
			t.Errorf("subtracting %s gave %v, and left %v", name, err, set.List())
		}
	}
	if err := set.Subtract(pool.WithQuantity(1), volume); err != nil || set.Len() != 1 ||
		set.Get(pool.Kind()).Quantity() != 127_999 {
		t.Errorf("%v; the set is %v", err, set.List())
	}
}

func TestQuantitiesNeverOverstateBytes(t *testing.T) {
	for bytes, want := range map[int64]Quantity{0: 0, 1048: 0, 1049: 1, 512 << 10: 500, 1<<20 - 1: 999, math.MaxInt64: 8796093022207999} {
		if got := QuantityOfBytes(bytes); got != want {
			t.Errorf("%d bytes are %d thousandths, want %d", bytes, got, want)
		}
	}
}

func TestTheOldReservationFormatIsUpgraded(t *testing.T) {
	for old, want := range map[string]string{
		`"role":"*"`: `"reservations":[]`,
		`"role":"a"`: `"reservations":[{"type":"STATIC","role":"a"}]`,
		`"role":"a","reservation":{"principal":"p"}`:                                 `"reservations":[{"type":"DYNAMIC","role":"a","principal":"p"}]`,
		`"role":"a","reservation":{},"reservations":[{"type":"DYNAMIC","role":"a"}]`: `"reservations":[{"type":"DYNAMIC","role":"a"}]`,
	} {
		if got := parse(t, old).Upgraded(); !proto.Equal(got, parse(t, want)) {
			t.Errorf("%s became %v", old, got)
		}
	}
}

func TestUUIDsThatAbortAnAgentAreInvalid(t *testing.T) {
	for _, u := range []*UUID{nil, {}, {Value: make([]byte, 16)}, {Value: []byte("short")}, {Value: []byte("0123456789abcdef0")}} {
		if u.Valid() {
			t.Errorf("%x is taken as valid", u.GetValue())
		}
	}
	if u := NewUUID(); !u.Valid() || len(u.Text()) != 36 {
		t.Errorf("a new UUID is %s", u.Text())
	}
}

func TestVolumeDirNamesAreTheAgents(t *testing.T) {
	for id, want := range map[string]string{"vg0/data 1": "vg0%2Fdata%201", "a+b~é": "a%2Bb%7E%C3%A9", ".!'()*": ".!'()*", "\x00\x7f": "%00\x7f"} {
		if got, err := VolumeDirName(id); got != want || err != nil {
			t.Errorf("%q is %q (%v), want %q", id, got, err, want)
		}
	}
}

func FuzzVolumeDirName(f *testing.F) {
	for _, seed := range []string{"", ".", "..", "../../etc", "/", "a\x00b", strings.Repeat("/", 100)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, id string) {
		name, err := VolumeDirName(id)
		if err == nil &&
			(filepath.Dir(filepath.Join("/mounts", name)) != "/mounts" || strings.Contains(name, "\x00") || len(name) > 255) {
			t.Errorf("%q leaves its directory as %q", id, name)
		}
	})
}
