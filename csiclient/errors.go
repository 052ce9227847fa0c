package csiclient

import (
	"fmt"
	"path"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const maxTextBytes = 2048

// callError keeps the gRPC code, but not the plugin's own status, whose text and details may hold a secret.
type callError struct {
	code    codes.Code
	message string
	// interrupted is the error of the caller's context, if that had ended.
	interrupted error
}

func (e *callError) Error() string              { return e.message }
func (e *callError) Unwrap() error              { return e.interrupted }
func (e *callError) GRPCStatus() *status.Status { return status.New(e.code, e.message) }

func (c call) failure(code codes.Code, text string, interrupted error) error {
	subject := path.Base(c.method)
	if c.volume != "" {
		subject += fmt.Sprintf(" of %.128q", c.volume)
	}
	return &callError{code: code, message: subject + ": " + text, interrupted: interrupted}
}

func (c call) explained(code codes.Code, text string, interrupted error) error {
	meaning := code.String()
	if cause := likelyCause(path.Base(c.method), code); cause != "" {
		meaning += ": " + cause
	}
	return c.failure(code, strings.TrimSpace(fmt.Sprintf("%s (%s)", text, meaning)), interrupted)
}

func likelyCause(method string, code codes.Code) string {
	if cause, ok := causesByCall[method][code]; ok {
		return cause
	}
	return generalCauses[code]
}

var generalCauses = map[codes.Code]string{
	codes.Unavailable:      "the plugin is not running, or cannot serve yet",
	codes.DeadlineExceeded: "the plugin did not answer in time, and may still be at work",
	codes.Aborted:          "the plugin is busy with another call for this volume",
	codes.Unimplemented:    "the plugin does not have this call",
	codes.InvalidArgument:  "the plugin does not accept the request; check the profile",
	codes.NotFound:         "the plugin does not know this volume",
	codes.Unauthenticated:  "the plugin refused the secrets, or needs some",
	codes.PermissionDenied: "the plugin or its secrets lack a permission",
	codes.Internal:         "see the plugin's log",
	codes.Unknown:          "see the plugin's log",
}

var causesByCall = map[string]map[codes.Code]string{
	"Probe": {codes.FailedPrecondition: "the plugin is unhealthy, or lacks something that it needs"},
	"CreateVolume": {
		codes.ResourceExhausted: "the storage is full, or has no room within reach of this host",
		codes.OutOfRange:        "the plugin cannot make a volume of exactly this size",
		codes.AlreadyExists:     "a different volume has this name",
	},
	"CreateSnapshot": {codes.ResourceExhausted: "the storage is full"},
	"DeleteSnapshot": {codes.FailedPrecondition: "the snapshot is in use"},
	"ControllerExpandVolume": {
		codes.ResourceExhausted: "the storage is full",
		codes.OutOfRange:        "the plugin cannot make the volume this large",
	},
	"ControllerUnpublishVolume": {codes.NotFound: "the plugin cannot tell that the volume is detached"},
	"DeleteVolume":              {codes.FailedPrecondition: "the volume is in use, or has snapshots"},
	"ListVolumes":               {codes.Aborted: "the listing changed between two pages"},
	"ControllerPublishVolume": {
		codes.NotFound:           "the plugin does not know this volume, or this host",
		codes.FailedPrecondition: "the volume is attached to another host",
		codes.ResourceExhausted:  "this host has as many volumes as it can attach",
		codes.AlreadyExists:      "the volume is attached here in another mode",
	},
	"NodeStageVolume": {
		codes.AlreadyExists:      "the volume is staged with other options",
		codes.FailedPrecondition: "the volume cannot be used as its profile asks",
	},
	"NodePublishVolume": {
		codes.AlreadyExists:      "the volume is published with other options",
		codes.FailedPrecondition: "the volume is not staged, or cannot be used as its profile asks",
	},
}

func clip(text string) string {
	if len(text) > maxTextBytes {
		text = text[:maxTextBytes] + "..."
	}
	return strings.ToValidUTF8(strings.TrimSpace(text), "?")
}
