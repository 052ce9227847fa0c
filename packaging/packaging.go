// Package packaging gives the program the files that a package would have installed beside it.
package packaging

import "embed"

// Units has the systemd units, in its folder systemd. They run /usr/bin/stowage.
//
//go:embed systemd/*.service
var Units embed.FS

// Profiles is the example document of disk profiles.
//
//go:embed examples/profiles.json
var Profiles []byte
