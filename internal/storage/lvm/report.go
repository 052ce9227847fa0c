package lvm

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// reportArgs ask for all that is needed of a group in one command. No field makes LVM ask the kernel about a volume.
var reportArgs = []string{
	"--all", "--reportformat", "json", "--units", "b", "--nosuffix",
	"--configreport", "vg", "-o", "vg_name,vg_extent_size,vg_lock_type",
	"--configreport", "pv", "-o", "pv_uuid,pv_name,pv_size,pv_free,pv_attr",
	"--configreport", "lv", "-o", "lv_uuid,lv_name,lv_size,lv_tags,lv_parent,pool_lv,metadata_lv",
	"--configreport", "pvseg", "-o", "pv_uuid,lv_uuid,pvseg_start,pvseg_size",
	"--configreport", "seg", "-o", "lv_uuid,segtype,stripes,chunk_size",
}

// Report is a volume group at one moment. It is never changed.
type Report struct {
	Name   string
	Extent int64
	Disks  []Disk
	// volumes has every visible logical volume, whoever made it, by name.
	volumes map[string]Volume
}

// Disk is a physical volume.
type Disk struct {
	UUID string
	// Path is empty while the disk is out of sight.
	Path        string
	Bytes, Free int64
	// Missing stays set for a disk that is back, if the group was changed while it was away.
	Missing bool
	// closed means that nothing new may be put on it.
	closed bool
}

// Volume is a logical volume.
type Volume struct {
	Name  string
	Bytes int64
	// Pool is empty unless the volume is thin.
	Pool    string
	Stripes int
	// Disks has the UUID of each disk that it needs, which for a thin volume are its pool's.
	Disks []string

	uuid string
	tags []string
	// extents are those of a thick volume.
	extents []extentRange
	// chunk and metadata are zero unless it is a thin pool.
	chunk, metadata int64
}

type extentRange struct {
	disk         string
	start, count int64
}

type rawReport struct {
	VG []struct {
		Name     string `json:"vg_name"`
		Extent   int64  `json:"vg_extent_size,string"`
		LockType string `json:"vg_lock_type"`
	}
	PV []struct {
		UUID       string `json:"pv_uuid"`
		Name       string `json:"pv_name"`
		Size       int64  `json:"pv_size,string"`
		Free       int64  `json:"pv_free,string"`
		Attributes string `json:"pv_attr"`
	}
	LV []struct {
		UUID     string `json:"lv_uuid"`
		Name     string `json:"lv_name"`
		Size     int64  `json:"lv_size,string"`
		Tags     string `json:"lv_tags"`
		Parent   string `json:"lv_parent"`
		Pool     string `json:"pool_lv"`
		Metadata string `json:"metadata_lv"`
	}
	PVSeg []struct {
		Disk   string `json:"pv_uuid"`
		Volume string `json:"lv_uuid"`
		Start  int64  `json:"pvseg_start,string"`
		Count  int64  `json:"pvseg_size,string"`
	}
	Seg []struct {
		Volume  string `json:"lv_uuid"`
		Type    string `json:"segtype"`
		Stripes int    `json:"stripes,string"`
		Chunk   int64  `json:"chunk_size,string"`
	}
}

func parseReport(name string, output []byte) (*Report, error) {
	var all struct{ Report []rawReport }
	if err := json.Unmarshal(output, &all); err != nil {
		return nil, fmt.Errorf("cannot read LVM's report of %s: %w", name, err)
	}
	i := slices.IndexFunc(all.Report, func(raw rawReport) bool { return len(raw.VG) == 1 && raw.VG[0].Name == name })
	if i < 0 || all.Report[i].VG[0].Extent <= 0 || len(all.Report[i].PV) == 0 {
		return nil, errors.New("LVM's report lacks the volume group " + name)
	}
	raw := all.Report[i]
	if lock := raw.VG[0].LockType; lock != "" && lock != "none" {
		return nil, fmt.Errorf("the volume group %s is shared between hosts, by %s: use a local one", name, lock)
	}
	r := &Report{Name: name, Extent: raw.VG[0].Extent, volumes: raw.volumes()}
	for _, pv := range raw.PV {
		d := Disk{UUID: pv.UUID, Bytes: pv.Size, Free: pv.Free, closed: !strings.HasPrefix(pv.Attributes, "a")}
		if strings.HasPrefix(pv.Name, "/") {
			d.Path = pv.Name
		}
		d.Missing = d.Path == "" || strings.HasSuffix(pv.Attributes, "m")
		r.Disks = append(r.Disks, d)
	}
	return r, nil
}

// devices returns the paths of the disks that are there.
func (r *Report) devices() (paths []string) {
	for _, d := range r.Disks {
		if d.Path != "" {
			paths = append(paths, d.Path)
		}
	}
	return paths
}

// volumes folds the hidden parts of each volume into it.
func (raw rawReport) volumes() map[string]Volume {
	bare := func(name string) string { return strings.Trim(name, "[]") }
	byName, parents, names := map[string]*Volume{}, map[string]string{}, map[string]string{}
	for _, lv := range raw.LV {
		name := bare(lv.Name)
		byName[name] = &Volume{Name: name, uuid: lv.UUID, Bytes: lv.Size, Pool: bare(lv.Pool), tags: strings.Split(lv.Tags, ",")}
		names[lv.UUID], parents[name] = name, bare(lv.Parent)
	}
	wholeOf := func(uuid string) *Volume {
		name := names[uuid]
		for parents[name] != "" {
			name = parents[name]
		}
		return byName[name]
	}
	for _, seg := range raw.PVSeg {
		if v := wholeOf(seg.Volume); v != nil {
			v.extents = append(v.extents, extentRange{seg.Disk, seg.Start, seg.Count})
			if !slices.Contains(v.Disks, seg.Disk) {
				v.Disks = append(v.Disks, seg.Disk)
			}
		}
	}
	for _, seg := range raw.Seg {
		if v := wholeOf(seg.Volume); v != nil {
			if v.Stripes = max(v.Stripes, 1); seg.Type == "striped" {
				v.Stripes = max(v.Stripes, seg.Stripes)
			} else if seg.Type == "thin-pool" {
				v.chunk = seg.Chunk
			}
		}
	}
	volumes := map[string]Volume{}
	for _, lv := range raw.LV {
		if parents[bare(lv.Name)] != "" {
			continue
		}
		v := *byName[bare(lv.Name)]
		if metadata := byName[bare(lv.Metadata)]; metadata != nil {
			v.metadata = metadata.Bytes
		}
		if pool := byName[v.Pool]; pool != nil {
			v.Disks, v.Stripes = pool.Disks, pool.Stripes
		}
		volumes[v.Name] = v
	}
	return volumes
}

// Volume finds the logical volume that Stowage made for an ID.
func (r *Report) Volume(id string) (Volume, bool) {
	v := r.volumes[volumeName(id)]
	return v, id != "" && v.ID() == id
}

// Volumes returns those that hold a tenant's data, in the order of their names.
func (r *Report) Volumes() []Volume { return r.where(func(v Volume) bool { return v.ID() != "" }) }

func (r *Report) where(wanted func(Volume) bool) (found []Volume) {
	for _, v := range r.volumes {
		if wanted(v) {
			found = append(found, v)
		}
	}
	slices.SortFunc(found, func(a, b Volume) int { return strings.Compare(a.Name, b.Name) })
	return found
}

// Disk finds a disk by its UUID.
func (r *Report) Disk(uuid string) (Disk, bool) {
	i := slices.IndexFunc(r.Disks, func(d Disk) bool { return d.UUID == uuid })
	if i < 0 {
		return Disk{}, false
	}
	return r.Disks[i], true
}

// missing returns the disks that a volume needs and lacks.
func (r *Report) missing(v Volume) []Disk {
	return slices.DeleteFunc(r.Missing(), func(d Disk) bool { return !slices.Contains(v.Disks, d.UUID) })
}

// Missing returns the disks that the group lacks. While there is one, LVM changes nothing in the group.
func (r *Report) Missing() []Disk {
	return slices.DeleteFunc(slices.Clone(r.Disks), func(d Disk) bool { return !d.Missing })
}

func (r *Report) paths(disks []string) (paths []string) {
	for _, uuid := range disks {
		d, _ := r.Disk(uuid)
		paths = append(paths, d.Path)
	}
	return paths
}

func (r *Report) with(v Volume) *Report {
	next := r.without(v.Name)
	next.volumes[v.Name] = v
	return next
}

func (r *Report) without(name string) *Report {
	next := *r
	next.volumes = maps.Clone(r.volumes)
	delete(next.volumes, name)
	return &next
}
