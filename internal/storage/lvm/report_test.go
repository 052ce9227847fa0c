package lvm

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/storage/twin"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

func recorded(t *testing.T, name string) []byte {
	t.Helper()
	output, err := os.ReadFile("testdata/" + name)
	testenv.Must(t, err)
	return output
}

func recordedReport(t *testing.T, name string) *Report {
	t.Helper()
	r, err := parseReport("data", recorded(t, name))
	testenv.Must(t, err)
	return r
}

func names(volumes []Volume) string {
	var all []string
	for _, v := range volumes {
		all = append(all, v.Name)
	}
	return strings.Join(all, " ")
}

func TestReportsWereRecordedWithTodaysFields(t *testing.T) {
	script := strings.Join(strings.Fields(strings.ReplaceAll(string(recorded(t, "record.sh")), "\\\n", "")), " ")
	if want := "fullreport " + strings.Join(reportArgs, " "); !strings.Contains(script, want) {
		t.Errorf("put this in record.sh, and record again: %s", want)
	}
}

func TestOnlyNameAndTagTogetherMakeAVolumeOurs(t *testing.T) {
	r := recordedReport(t, "used.json")
	if got := names(r.Volumes()); got != "stowage_vol-thin stowage_vol-wide" {
		t.Errorf("the volumes are %s", got)
	}
	for _, id := range []string{"vol-untagged", "vol-renamed", ""} {
		if v, found := r.Volume(id); found {
			t.Errorf("%q is %s", id, v.Name)
		}
	}
	if got := names(r.where(func(v Volume) bool { return !v.isOurs() })); got != "renamed stowage_vol-untagged theirs-in-our-pool" {
		t.Errorf("others have %s", got)
	}
	if got := names(planner{Report: r.without("stowage_vol-thin")}.leftovers()); got != "stowage_pool-half" {
		t.Errorf("the leftovers are %s", got)
	}
	if err := new(session).remove(r.volumes["renamed"]); err == nil {
		t.Error("someone else's volume was removed")
	}
}

func TestReportFoldsHiddenParts(t *testing.T) {
	r := recordedReport(t, "used.json")
	thin, _ := r.Volume("vol-thin")
	wide, _ := r.Volume("vol-wide")
	pool := r.volumes[thin.Pool]
	if thin.Bytes != 100*mib || thin.Layout() != (Layout{Stripes: 1}) || !slices.Equal(r.paths(thin.Disks), []string{"/dev/loop0"}) {
		t.Errorf("the thin volume is %+v", thin)
	}
	if !pool.isPool() || pool.Bytes != 204*mib || pool.metadata != 8*mib || pool.chunk != 64<<10 {
		t.Errorf("its pool is %+v", pool)
	}
	if wide.Layout() != (Layout{Thick: true, Stripes: 2}) || len(wide.Disks) != 2 || len(wide.extents) != 2 || wide.extents[0].count != 8 {
		t.Errorf("the striped volume is %+v", wide)
	}
	ids, foreign := r.On(thin.Disks[0])
	if !slices.Equal(ids, []string{"vol-thin"}) || !slices.Equal(foreign, []string{"data/theirs-in-our-pool"}) {
		t.Errorf("the first disk has %v and %v", ids, foreign)
	}
}

func TestMissingDiskFailsOnlyTheVolumesThatNeedIt(t *testing.T) {
	r := recordedReport(t, "partial.json")
	members := func() ([]Member, error) { return []Member{{UUID: r.Missing()[0].UUID, DeviceID: "naa.5000"}}, nil }
	tool := Tool{Name: "data", Members: members}
	thin, _ := r.Volume("vol-thin")
	wide, _ := r.Volume("vol-wide")
	if err := tool.lacking(r.missing(thin)); err != nil {
		t.Error(err)
	}
	if err := tool.lacking(r.missing(wide)); !errors.Is(err, ErrPartial) || !strings.Contains(err.Error(), "naa.5000") {
		t.Errorf("the striped volume: %v", err)
	}
	if total, largest := (planner{Report: r}).room(Layout{}); total != 0 || largest != 0 {
		t.Errorf("a group that cannot be changed has room for %d", total)
	}
}

func TestUnreadableReportIsNotAnEmptyGroup(t *testing.T) {
	used := recorded(t, "used.json")
	for what, output := range map[string][]byte{
		"nothing":       nil,
		"cut short":     used[:len(used)/2],
		"no group":      []byte(`{"report": []}`),
		"another group": bytes.ReplaceAll(used, []byte(`"data"`), []byte(`"other"`)),
		"units":         bytes.ReplaceAll(used, []byte(`"8388608"`), []byte(`"8.00m"`)),
		"shared":        bytes.ReplaceAll(used, []byte(`"vg_lock_type":""`), []byte(`"vg_lock_type":"sanlock"`)),
	} {
		if _, err := parseReport("data", output); err == nil {
			t.Errorf("%s: no error", what)
		}
	}
}

func TestDelta(t *testing.T) {
	output := recorded(t, "delta.xml")
	withSame := bytes.Replace(output, []byte("<left_only"), []byte(`<same begin="0" length="3"/><different`), 1)
	for _, output := range [][]byte{output, withSame} {
		if changed, err := parseDelta(output); err != nil || !slices.Equal(changed, []Range{{3 << 16, 2 << 16}}) {
			t.Errorf("got %v (%v)", changed, err)
		}
	}
	for _, output := range [][]byte{nil, output[:len(output)/2], []byte(`<superblock data_block_size="128"/>`)} {
		if _, err := parseDelta(output); err == nil {
			t.Errorf("%q counts as no change", output)
		}
	}
}

func TestPoolStatus(t *testing.T) {
	line := string(recorded(t, "pool-status.txt"))
	for _, c := range []struct {
		old, new          string
		crowded, troubled bool
	}{{"", "", false, false}, {"215/", "1600/", true, false}, {" rw ", " ro ", false, true}, {line, "Fail", false, true}} {
		s := parsePoolStatus(strings.Fields(strings.Replace(line, c.old, c.new, 1)))
		if s.isCrowded() != c.crowded || (s.trouble != "") != c.troubled {
			t.Errorf("with %q: %+v", c.new, s)
		}
	}
}

func TestShelfKeepsADamagedSlotTaken(t *testing.T) {
	f, err := os.Create(t.TempDir() + "/shelf")
	testenv.Must(t, err)
	defer f.Close()
	for i, value := range []string{"vol-a\nfirst", "\n", "vol-b\nsecond", "vol-c\nthird"} {
		testenv.Must(t, twin.Range{Offset: int64(i) * slotBytes, Bytes: slotBytes}.Fill(f, []byte(value)))
	}
	content, err := os.ReadFile(f.Name())
	testenv.Must(t, err)
	// One copy of the third is damaged, and both of the fourth.
	for _, at := range []int{2 * slotBytes, 3 * slotBytes, 3*slotBytes + slotBytes/2} {
		content[at+10]++
	}
	var s shelf
	slots := s.scan(content)
	if len(slots) != 2 || slots["vol-b"].index != 2 || !s.damaged || s.taken[1] || !s.taken[3] {
		t.Errorf("got %v in %+v", slots, s)
	}
}

func TestNames(t *testing.T) {
	group := GroupName(strings.Repeat("a-", 31), "0123abcd-0000-4000-8000-000000000000")
	for _, name := range []string{volumeName("vol-" + strings.Repeat("0", 24)), volumeName("snap-0-" + strings.Repeat("_tmeta", 21)), newName("pool")} {
		if device := mapperName(group, name) + poolLayer; len(device) > 127 || strings.Contains(name, "_tmeta") || !IsOurDevice(device) {
			t.Errorf("%s is too long, is reserved, or is not known as ours", device)
		}
	}
	if !IsGroupName(group) || !IsMadeOfClaims(group) || IsGroupName("--help") || IsGroupName("a/b") ||
		IsOurDevice(mapperName(group, "root")) || IsOurDevice(mapperName("vg", "my-stowage_vol-1")) {
		t.Error("a name is misjudged")
	}
}
