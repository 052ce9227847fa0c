package setup

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/stowage/stowage/internal/base/document"
)

const fileScheme = "file://"

// addMaster keeps an address with ZooKeeper's password out of the config and the units, which every user can read.
func (p *Plan) addMaster() error {
	if path, ok := strings.CutPrefix(p.Config.Master, fileScheme); ok {
		path, err := filepath.Abs(path)
		p.Config.Master = fileScheme + path
		return err
	}
	if strings.Contains(p.Config.Master, "@") {
		path := p.request.Root.masterFile()
		p.add(File{
			Path: path, Purpose: "the master's address, which holds a password",
			content: []byte(p.Config.Master + "\n"), mode: secret, readBy: []string{schedulerUnit},
		}, never)
		p.Config.Master = fileScheme + path
	}
	return nil
}

// spellOut returns the address in a file:// one, whose file another host may not have.
func spellOut(master string) (string, error) {
	path, ok := strings.CutPrefix(master, fileScheme)
	if !ok {
		return master, nil
	}
	data, err := document.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the master's address: %w", err)
	}
	text, err := document.Text(path, data)
	return strings.TrimSpace(text), err
}
