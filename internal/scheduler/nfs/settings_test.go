package nfs

import (
	"bytes"
	"crypto/ed25519"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/stowage/stowage/internal/spec/nfsspec"
)

func sampleSettings() nfsspec.Settings {
	return nfsspec.Settings{
		Format:       nfsspec.Format,
		Name:         "shared",
		Port:         31049,
		LogLevel:     "event",
		GraceSeconds: 90,
		Task:         "task",
		Generation:   2,
		Exports: []nfsspec.Export{
			{ID: 1, Volume: "media", Path: "/media", Clients: []nfsspec.Rule{rule("10.0.0.0/24", "rw", "")}},
			{ID: 2, Volume: "home", Path: "/home"},
		},
	}
}

func TestOneBadExportIsRefusedBeforeItReachesTheServer(t *testing.T) {
	address := func(text string) func(*nfsspec.Settings) {
		return func(s *nfsspec.Settings) { s.Exports[0].Clients[0].Addresses[0] = text }
	}
	for want, spoil := range map[string]func(*nfsspec.Settings){
		`exports[1].path: "/a\"; }"`:      func(s *nfsspec.Settings) { s.Exports[1].Path = `/a"; }` },
		`exports[1].path: "/"`:            func(s *nfsspec.Settings) { s.Exports[1].Path = "/" },
		`exports[1].path: "/a/.."`:        func(s *nfsspec.Settings) { s.Exports[1].Path = "/a/.." },
		`exports[1].path: "/a\n"`:         func(s *nfsspec.Settings) { s.Exports[1].Path = "/a\n" },
		"/media/sub overlaps /media":      func(s *nfsspec.Settings) { s.Exports[1].Path = "/media/sub" },
		"media is exported twice":         func(s *nfsspec.Settings) { s.Exports[1].Volume = "media" },
		"both have the export ID 1":       func(s *nfsspec.Settings) { s.Exports[1].ID = 1 },
		"clients[0]: needs access":        func(s *nfsspec.Settings) { s.Exports[0].Clients[0].Access = "" },
		"clients[0]: needs addresses":     func(s *nfsspec.Settings) { s.Exports[0].Clients[0].Addresses = nil },
		`squash: "no"`:                    func(s *nfsspec.Settings) { s.Exports[0].Clients[0].Squash = "no" },
		`"client.example" is not an IP`:   address("client.example"),
		`"fe80::1%a;b" is not an IP`:      address("fe80::1%a;b"),
		"write 10.0.0.0/24 for the":       address("10.0.0.1/24"),
		`"0.0.0.0" is no client's`:        address("0.0.0.0"),
		"prefix of three digits":          address("fd00::/112"),
		`bind: "::1%;"`:                   func(s *nfsspec.Settings) { s.Bind = "::1%;" },
		"gracePeriod: must be from 0":     func(s *nfsspec.Settings) { s.GraceSeconds = 181 },
		"install the scheduler's version": func(s *nfsspec.Settings) { s.Format++ },
	} {
		s := sampleSettings()
		spoil(&s)
		if config, err := configOf(s, uuid.Nil, oldestRelease); err == nil || config != "" || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestDefaultIDsNeverChange(t *testing.T) {
	if media, home := nfsspec.DefaultID("media"), nfsspec.DefaultID("home"); media != 56223 || home != 38232 {
		t.Errorf("got %d and %d: with other IDs, every client's file handles go stale", media, home)
	}
}

func FuzzNoTextAddsToTheConfiguration(f *testing.F) {
	f.Add("/media", "10.0.0.0/24", "rw", "none", "127.0.0.1", "media")
	f.Add("/m\"; Access_Type = RW; #", "*; }\nEXPORT {", "RW;", "all", "::1%\";", "../x")
	f.Add("/a/b", "::/0", "ro", "", "::", "m")
	values := regexp.MustCompile(`(?m) = ("[A-Za-z0-9/._-]+"|[A-Za-z0-9/.:*_]+(, [a-f0-9/.:]+)*);$`)
	skeleton := func(s nfsspec.Settings) (string, error) {
		config, err := configOf(s, uuid.Nil, oldestRelease)
		return strings.Replace(values.ReplaceAllString(config, ""), "  Bind_Addr\n", "", 1), err
	}
	want, _ := skeleton(sampleSettings())
	f.Fuzz(func(t *testing.T, path, address, access, squash, bind, volume string) {
		s := sampleSettings()
		s.Bind, s.Exports[0].Path, s.Exports[0].Volume, s.Exports[0].Clients[0] = bind, path, volume, rule(address,
			access, squash)
		if got, err := skeleton(s); err == nil && got != want {
			t.Errorf("the blocks and keys are now:\n%s", got)
		}
	})
}

func FuzzReadReply(f *testing.F) {
	f.Add(words(lastFragment|44, 7, rpcReply, 0, 0, 0, 0, 0, 0, 1, opPutRoot, 0))
	f.Add(words(1<<32-1, 7, rpcReply, 0, 0, 0, 0, 0, 0, 1))
	f.Add([]byte("HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n"))
	f.Fuzz(func(t *testing.T, reply []byte) {
		if results, err := readReply(bytes.NewReader(reply), 7); err == nil && !bytes.HasPrefix(reply[40:], results) {
			t.Errorf("read %x from %x", results, reply)
		}
	})
}

func TestOnlyTheSchedulersOwnNewRulesAreTaken(t *testing.T) {
	public, key, _ := ed25519.GenerateKey(nil)
	_, otherKey, _ := ed25519.GenerateKey(nil)
	s := sampleSettings()
	s.Key = public
	for want, spoil := range map[string]func(*Update, *ed25519.PrivateKey){
		"":                  func(u *Update, _ *ed25519.PrivateKey) { u.Exports[0].Clients = nil },
		"not signed":        func(_ *Update, k *ed25519.PrivateKey) { *k = otherKey },
		"another task":      func(u *Update, _ *ed25519.PrivateKey) { u.Task = "earlier" },
		"older":             func(u *Update, _ *ed25519.PrivateKey) { u.Generation = 1 },
		"only client rules": func(u *Update, _ *ed25519.PrivateKey) { u.Exports[1].Path = "/other" },
	} {
		update, signer := Update{
			Format:     nfsspec.Format,
			Task:       "task",
			Generation: 3,
			Exports:    sampleSettings().Exports,
		}, key
		spoil(&update, &signer)
		sealed, _ := seal(update, signer)
		next, err := updated(s, sealed)
		if want == "" && (err != nil || next.Exports[0].Clients != nil) ||
			want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := updated(s, []byte("{}")); err == nil {
		t.Error("took an update with no signature")
	}
}

func TestADamagedOrNewerIdentityIsNotReplaced(t *testing.T) {
	for content, want := range map[string]string{"": "damaged", `{"format":2}`: "newer Stowage"} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "server.json"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := loadIdentity(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v", content, err)
		}
	}
}

func TestAnIdentityOfFormatOneIsRead(t *testing.T) {
	if identity, err := loadIdentity("testdata/format1"); err != nil ||
		identity.String() != "6b1f0c1e-3a52-4d0b-9a57-0d6a1c2f7e44" {
		t.Errorf("got %s and %v", identity, err)
	}
}
