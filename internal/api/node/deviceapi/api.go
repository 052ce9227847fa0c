// Package deviceapi is the part of a node's admin API that is about devices, drive groups and host labels, and its
// client.
package deviceapi

import (
	"strings"
	"time"

	"github.com/stowage/stowage/internal/spec/drivegroup"
)

const (
	DevicesRoute = "/v1/devices"         // GET: []Device
	RefreshRoute = "/v1/devices/refresh" // POST: scans, then []Device
	ReleaseRoute = "/v1/devices/release" // POST Target: Outcome
	AdoptRoute   = "/v1/devices/adopt"   // POST Adoption: Outcome
	ZapRoute     = "/v1/devices/zap"     // POST Target: Outcome
	LightRoute   = "/v1/devices/light"   // POST Light: Outcome
	GroupsRoute  = "/v1/drivegroups"     // GET: []Group; POST Application: []Applied; DELETE /NAME: Group
	LabelsRoute  = "/v1/labels"          // GET: []string; POST LabelChange: []string
)

// Device is a block device, or a claim whose device is missing. Its first keys are those of Rook's discovery.
type Device struct {
	Name               string      `json:"name"`
	Parent             string      `json:"parent"`
	HasChildren        bool        `json:"hasChildren"`
	DevLinks           string      `json:"devLinks"`
	Size               int64       `json:"size"`
	UUID               string      `json:"uuid"`
	Serial             string      `json:"serial"`
	Type               string      `json:"type"`
	Rotational         bool        `json:"rotational"`
	ReadOnly           bool        `json:"readOnly"`
	Partitions         []Partition `json:"Partitions"`
	Filesystem         string      `json:"filesystem"`
	Mountpoint         string      `json:"mountpoint"`
	Vendor             string      `json:"vendor"`
	Model              string      `json:"model"`
	WWN                string      `json:"wwn"`
	WWNVendorExtension string      `json:"wwnVendorExtension"`
	Empty              bool        `json:"empty"`

	// Host is filled in by the client.
	Host            string   `json:"host"`
	ID              string   `json:"id"`
	Path            string   `json:"path"`
	Available       bool     `json:"available"`
	RejectedReasons []string `json:"rejectedReasons"`
	// ClaimedBy is the drive group that holds the claim.
	ClaimedBy string `json:"claimedBy"`
	Claim     *Claim `json:"claim,omitempty"`
	// Adoptable means that the device carries a claim that this host does not have.
	Adoptable bool   `json:"adoptable"`
	Missing   bool   `json:"missing"`
	Transport string `json:"transport"`
	RPM       int    `json:"rpm"`
	// Health is the driver's word for the device's state, such as running or offline.
	Health string `json:"health"`
	// Ident and Fault are on, off, or empty where no enclosure tells.
	Ident     string    `json:"ident"`
	Fault     string    `json:"fault"`
	Refreshed time.Time `json:"refreshed"`
}

// Facts is the device as a selector sees it.
func (d Device) Facts() drivegroup.Facts {
	return drivegroup.Facts{
		Name: d.Name, ID: d.ID, Paths: strings.Fields(d.Path + " " + d.DevLinks),
		Model: d.Model, Vendor: d.Vendor, Rotational: d.Rotational, Bytes: d.Size,
	}
}

type Partition struct {
	Name       string `json:"Name"`
	Size       int64  `json:"Size"`
	Label      string `json:"Label"`
	Filesystem string `json:"Filesystem"`
}

// ClaimState is how far a claim has come. The claim's file stores the same words.
type ClaimState string

const (
	// Labelling: the device was found blank, and may or may not have its label yet.
	Labelling ClaimState = "labelling"
	// Formatting: a pool's filesystem is being made. No other state allows that.
	Formatting ClaimState = "formatting"
	// Formatted: a pool's filesystem exists, and has yet to be mounted and measured.
	Formatted ClaimState = "formatted"
	// Adopting: the device holds another claim's data, which has yet to be counted.
	Adopting  ClaimState = "adopting"
	Ready     ClaimState = "ready"
	Releasing ClaimState = "releasing"
)

type Claim struct {
	Provider string         `json:"provider"`
	Use      drivegroup.Use `json:"use"`
	State    ClaimState     `json:"state"`
	Volumes  int            `json:"volumes"`
	// VolumeIDs names those. A host of the first release does not tell.
	VolumeIDs []string `json:"volumeIds,omitempty"`
	// Problem says why the device does not serve.
	Problem string `json:"problem,omitempty"`
}

// Target names a device by its kernel name, path, link or stable ID.
type Target struct {
	Device string `json:"device"`
	// Force releases a device that can no longer serve its volumes.
	Force bool `json:"force,omitempty"`
}

// Adoption names a device to adopt, as Target does.
type Adoption struct {
	Device string `json:"device"`
	// Group and Provider are empty for those in the device's label.
	Group    string `json:"group,omitempty"`
	Provider string `json:"provider,omitempty"`
}

// The lights of a drive's slot.
const (
	Ident = "ident"
	Fault = "fault"
)

type Light struct {
	Device string `json:"device"`
	Light  string `json:"light"`
	On     bool   `json:"on"`
}

type Outcome struct {
	Message string `json:"message"`
}

// Group is a drive group as one host has it. Every host keeps every group, and acts on those whose placement it meets.
type Group struct {
	Spec    drivegroup.Spec `json:"spec"`
	Created time.Time       `json:"created"`
	// Serving counts those of the claimed devices that are present and ready.
	Claimed int `json:"claimed"`
	Serving int `json:"serving"`
}

type Application struct {
	Specs  []drivegroup.Spec `json:"specs"`
	DryRun bool              `json:"dryRun,omitempty"`
}

// What applying a spec does to the stored one.
const (
	Created   = "created"
	Updated   = "updated"
	Unchanged = "unchanged"
)

// Applied is what one spec did on one host, or would do.
type Applied struct {
	Action string `json:"action"`
	// Placed means that the host meets the placement.
	Placed bool     `json:"placed"`
	Notes  []string `json:"notes"`
	// Failures are about devices that were chosen, but could not be made ready.
	Failures []string `json:"failures"`
}

type LabelChange struct {
	Add    []string `json:"add,omitempty"`
	Remove []string `json:"remove,omitempty"`
}
