package device

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/api/node/deviceapi"
	"github.com/stowage/stowage/internal/storage/blockdev"
)

const (
	on, off       = "on", "off"
	lightPatience = 30 * time.Second
)

var enclosureFiles = map[string]string{deviceapi.Ident: "locate", deviceapi.Fault: "fault"}

// enclosureSlot returns the sysfs directory of the slot that a disk sits in, if the kernel knows of one.
func enclosureSlot(sysDir string) string {
	for _, name := range names(sysDir + "/device") {
		if strings.HasPrefix(name, "enclosure_device:") {
			return sysDir + "/device/" + name
		}
	}
	return ""
}

func enclosureLights(sysDir string) (ident, fault string) {
	slot := enclosureSlot(sysDir)
	if slot == "" {
		return "", ""
	}
	return enclosureLight(slot, deviceapi.Ident), enclosureLight(slot, deviceapi.Fault)
}

func enclosureLight(slot, light string) string {
	switch blockdev.Attribute(slot, enclosureFiles[light]) {
	case "":
		return ""
	case "0":
		return off
	}
	return on
}

// Light switches a light of a device's slot, and reports what it reads back.
func (m *Manager) Light(ctx context.Context, request deviceapi.Light) (deviceapi.Outcome, error) {
	if enclosureFiles[request.Light] == "" {
		return deviceapi.Outcome{}, node.Refusal(http.StatusBadRequest, "%.20q is no light: use ident or fault",
			request.Light)
	}
	d, s, err := m.resolve(request.Device)
	if err != nil {
		return deviceapi.Outcome{}, err
	} else if d == nil {
		return deviceapi.Outcome{}, conflict("%s is missing, so its slot is unknown", request.Device)
	}
	// A partition or a multipath device has the light of the disk under it.
	for s.byName[d.Parent] != nil {
		d = s.byName[d.Parent]
	}
	var message string
	err = m.perform(ctx, "the light of "+d.Name, func() (err error) {
		ctx, cancel := context.WithTimeout(m.lifetime, lightPatience)
		defer cancel()
		message, err = switchLight(ctx, d, request)
		return err
	})
	m.poke(d.Name)
	if err != nil {
		return deviceapi.Outcome{}, err
	}
	return deviceapi.Outcome{Message: message}, nil
}

// lightSwitch sets a light, and returns the state that it then reads, or nothing if it cannot tell.
type lightSwitch func(context.Context, *found, deviceapi.Light) (state string, err error)

func switchLight(ctx context.Context, d *found, request deviceapi.Light) (string, error) {
	wanted := off
	if request.On {
		wanted = on
	}
	light := fmt.Sprintf("the %s light of %s", request.Light, d.Path)
	var tried []string
	for _, try := range []lightSwitch{switchInSysfs, switchWithLedctl, switchWithLsmcli} {
		switch state, err := try(ctx, d, request); {
		case err != nil:
			tried = append(tried, err.Error())
		case state == wanted:
			return fmt.Sprintf("%s is %s", light, state), nil
		case state != "":
			return "", conflict("%s is still %s: the hardware took the request, and did not act on it", light, state)
		default:
			// These tools also report success for a disk that they know nothing of.
			tried = append(tried, "a tool took the request, but no state could be read back")
		}
	}
	return "", conflict("%s has no light that can be switched: %s", d.Path, strings.Join(slices.Compact(tried), "; "))
}

func switchInSysfs(_ context.Context, d *found, request deviceapi.Light) (string, error) {
	slot := enclosureSlot(d.sysDir)
	if slot == "" {
		return "", errors.New("it is in no enclosure")
	}
	f, err := os.OpenFile(filepath.Join(slot, enclosureFiles[request.Light]), os.O_WRONLY, 0)
	if err != nil {
		return "", err
	}
	value := "0"
	if request.On {
		value = "1"
	}
	_, err = f.WriteString(value)
	if err := errors.Join(err, f.Close()); err != nil {
		return "", err
	}
	return enclosureLight(slot, request.Light), nil
}

func runLightTool(ctx context.Context, tool string, args ...string) (string, error) {
	path, err := blockdev.FindTool(tool)
	if err != nil {
		return "", fmt.Errorf("%s is not installed", tool)
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %.200s", tool, err, strings.Join(strings.Fields(string(out)), " "))
	}
	return string(out), nil
}

func switchWithLedctl(ctx context.Context, d *found, request deviceapi.Light) (string, error) {
	lit, dark := "locate", "locate_off"
	if request.Light == deviceapi.Fault {
		lit, dark = "failure", "normal"
	}
	pattern := dark
	if request.On {
		pattern = lit
	}
	// Without --listed-only, ledctl resets the lights of every other disk.
	if _, err := runLightTool(ctx, "ledctl", "--listed-only", pattern+"="+d.Path); err != nil {
		return "", err
	}
	for _, controller := range []string{"VMD", "NPEM", "SCSI"} {
		if out, err := runLightTool(ctx, "ledctl", "--get-slot", "--controller-type", controller, "--device",
			d.Path); err == nil {
			if state := parseLedctl(out, lit); state != "" {
				return state, nil
			}
		}
	}
	return "", nil
}

// parseLedctl reads a line such as "slot: 1 led state: LOCATE device: /dev/sdb".
func parseLedctl(out, lit string) string {
	_, rest, _ := strings.Cut(strings.ToLower(out), "led state:")
	switch words := strings.Fields(rest); {
	case len(words) == 0 || words[0] == "unknown":
		return ""
	case words[0] == lit || words[0] == "locate_and_failure":
		return on
	}
	return off
}

func switchWithLsmcli(ctx context.Context, d *found, request deviceapi.Light) (string, error) {
	state := off
	if request.On {
		state = on
	}
	if _, err := runLightTool(ctx, "lsmcli", "local-disk-"+request.Light+"-led-"+state, "--path", d.Path); err != nil {
		return "", err
	}
	out, err := runLightTool(ctx, "lsmcli", "local-disk-list", "--script")
	return parseLsmcli(out, d.Path, request.Light), err
}

// parseLsmcli finds a disk's state, such as IDENT_ON, between its path and the next disk's.
func parseLsmcli(out, path, light string) string {
	current := ""
	for _, word := range strings.FieldsFunc(out, func(c rune) bool { return strings.ContainsRune(" \t\n|,", c) }) {
		if strings.HasPrefix(word, "/dev/") {
			current = word
		}
		if state, ok := strings.CutPrefix(strings.ToLower(word), light+"_"); ok && current == path &&
			(state == on || state == off) {
			return state
		}
	}
	return ""
}
