package nfs

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/godbus/dbus/v5"

	"github.com/stowage/stowage/internal/spec/nfsspec"
)

const exportManager = "org.ganesha.nfsd.exportmgr."

// bus is a connection to Ganesha's export manager.
type bus struct {
	*dbus.Conn
	manager dbus.BusObject
}

// dialBus must be called on the thread that is in the server's mount namespace.
func dialBus() (*bus, error) {
	conn, err := dbus.Connect("unix:path=" + busSocket)
	if err != nil {
		return nil, err
	}
	return &bus{Conn: conn, manager: conn.Object("org.ganesha.nfsd", "/org/ganesha/nfsd/ExportMgr")}, nil
}

// ping succeeds once Ganesha has loaded its exports and answers on the bus.
func (b *bus) ping(ctx context.Context) error {
	return b.manager.CallWithContext(ctx, exportManager+"ShowExports", 0).Err
}

func (b *bus) update(ctx context.Context, export nfsspec.Export) error {
	selector := fmt.Sprintf("EXPORT(Export_Id=%d)", export.ID)
	if err := b.manager.CallWithContext(ctx, exportManager+"UpdateExport", 0, configFile, selector).Err; err != nil {
		return fmt.Errorf("updating the export %s: %w", export.Path, err)
	}
	return nil
}

// The bits of a client's options, as Ganesha reports them, that a rule sets.
const (
	squashRoot  = 0x02
	squashAll   = 0x04
	mayRead     = 0x20
	mayWrite    = 0x40
	ruleOptions = squashRoot | squashAll | mayRead | mayWrite
)

// grant is what one address may do.
type grant struct {
	client  string
	options uint32
}

func grantsOf(e nfsspec.Export) []grant {
	var grants []grant
	for _, rule := range e.Clients {
		options := map[string]uint32{"rw": mayRead | mayWrite, "ro": mayRead}[rule.Access] |
			map[string]uint32{"": squashRoot, "root": squashRoot, "all": squashAll}[rule.Squash]
		for _, pattern := range rule.Patterns() {
			grants = append(grants, grant{pattern, options})
		}
	}
	return grants
}

// verify reads an export back, since Ganesha may accept an update and keep the old rules, or start without an export.
func (b *bus) verify(ctx context.Context, export nfsspec.Export) error {
	var id uint16
	var path, pseudo, tag string
	var clients []struct {
		Name                           string
		Version                        int32
		Address, Mask                  byte
		Protocol                       int32
		UID, GID, Expiry, Options, Set uint32
	}
	if err := b.manager.CallWithContext(ctx, exportManager+"DisplayExport", 0, export.ID).
		Store(&id, &path, &pseudo, &tag, &clients); err != nil {
		return fmt.Errorf("reading the export %s back: %w", export.Path, err)
	}
	var shown []grant
	for _, client := range clients {
		shown = append(shown, grant{client.Name, client.Options & ruleOptions})
	}
	if !slices.EqualFunc(shown, grantsOf(export), sameGrant) {
		return fmt.Errorf("the export %s has the rules %v, not %v", export.Path, shown, grantsOf(export))
	}
	return nil
}

func sameGrant(a, b grant) bool {
	return a.options == b.options && networkOf(a.client) == networkOf(b.client)
}

// networkOf is the zero value for "*", however Ganesha spells that.
func networkOf(client string) netip.Prefix {
	if address, err := netip.ParseAddr(client); err == nil {
		return netip.PrefixFrom(address, address.BitLen())
	}
	network, _ := netip.ParsePrefix(client)
	return network
}
