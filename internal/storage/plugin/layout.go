package plugin

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/stowage/stowage/internal/storage/claim"
	"github.com/stowage/stowage/internal/storage/lvm"
)

// The parameters with which a profile shapes logical volumes.
const (
	provisioningParameter = "provisioning"
	stripesParameter      = "stripes"
	maxStripes            = 128
)

var profileParameters = []string{claim.GroupParameter, provisioningParameter, stripesParameter}

func parseLayout(parameters map[string]string) (layout lvm.Layout, err error) {
	if text, given := parameters[provisioningParameter]; given {
		if layout.Thick = text == "thick"; !layout.Thick && text != "thin" {
			return layout, fmt.Errorf("the parameter %s is %.40q: give thin or thick", provisioningParameter, text)
		}
	}
	if text, given := parameters[stripesParameter]; given {
		if layout.Stripes, err = strconv.Atoi(text); err != nil || layout.Stripes < 1 || layout.Stripes > maxStripes {
			return layout, fmt.Errorf("the parameter %s is %.40q: give a number of disks from 1 to %d", stripesParameter, text, maxStripes)
		}
	}
	return layout, nil
}

// destination returns the kind, drive group and layout of the volumes that parameters ask for.
func (p *Plugin) destination(parameters map[string]string) (v volume, err error) {
	v = volume{Kind: imageKind, Group: parameters[claim.GroupParameter]}
	if v.layout, err = parseLayout(parameters); err != nil {
		return v, err
	}
	_, provisioned := parameters[provisioningParameter]
	switch {
	case len(p.volumeGroupsOf(v.Group)) > 0:
		v.Kind = logicalKind
	case provisioned || v.layout.Stripes > 1:
		return v, errors.New("the parameters provisioning and stripes need LVM: a drive group with use: lvm, or --volume-group")
	}
	return v, nil
}
