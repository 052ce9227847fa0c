package main

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testenv"
)

func TestCommandsTakeTheMasterAndCredentialsFromTheConfig(t *testing.T) {
	echo := func(name string) string {
		master := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			user, _, _ := r.BasicAuth()
			http.Error(w, name+" saw <"+user+">", http.StatusForbidden)
		}))
		t.Cleanup(master.Close)
		return master.URL
	}
	ours, other, home := echo("ours"), echo("other"), t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", home)
	t.Setenv("STOWAGE_CONFIG", "")
	testenv.Must(t, os.Mkdir(home+"/stowage", 0o755))
	write := func(name, text string) string {
		path := filepath.Join(home, "stowage", name)
		testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	write("alice", "alice secret")
	config := write("config.yaml", "\ufeffmaster: "+ours+"\r\ncredential_file: alice\r\n")
	for _, test := range []struct{ variable, flags, want string }{
		{"", "", "ours saw <alice>"},
		{"", "--master " + ours + "/", "ours saw <alice>"},
		{"", "--master " + other, "other saw <>"},
		{other, "", "other saw <>"},
		{other, "--config " + config, "other saw <alice>"},
		{"", "--credential-file " + write("bob", "bob secret"), "ours saw <bob>"},
		{"", "--credential-file=", "ours saw <>"},
		{"", "--token-file " + write("token", "t"), "ours saw <>"},
		{other, "--config " + write("empty.yaml", "# nothing yet\n"), "other saw <>"},
		{other, "--config " + write("slip.yaml", "mastr: x"), `did you mean "master"`},
		{other, "--config " + write("blank.yaml", "master:"), "blank.yaml:1"},
		{other, "--config " + home + "/absent", "cannot read the config"},
	} {
		t.Setenv("STOWAGE_MASTER", test.variable)
		var out bytes.Buffer
		execute(t.Context(), strings.Fields("pool ls "+test.flags), nil, &out, &out)
		if !strings.Contains(out.String(), test.want) {
			t.Errorf("STOWAGE_MASTER=%s, %s: got %q, want %q", test.variable, test.flags, &out, test.want)
		}
	}
}
