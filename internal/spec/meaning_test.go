package spec

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestOtherSpellingsMeanTheSame(t *testing.T) {
	const server = "kind: NFS\nname: n\n"
	for written, plain := range map[string]string{
		db + "cpus: 500m":                                  db + "cpus: 0.5",
		db + "terminationGracePeriod: 1d":                  db + "terminationGracePeriod: 24h",
		db + "healthCheck: {command: x, timeout: 1.5d30m}": db + "healthCheck: {command: x, timeout: 36h30m}",
		db + "minReadySeconds: 1m":                         db + "minReadySeconds: 60",
		db + "ports: sql\nplacement: {hosts: a}":           db + "ports: [sql]\nplacement: {hosts: [a]}",
		"x-env: &e {A: ''}\nx-none:\n" + db + "env: *e":    db + "env: {A: ''}",
		strings.Replace(db, "  - {name", "  {name", 1):     db,
		server + "cpus: 250m\nexports: {volume: v, clients: {addresses: '*', access: ro}}": server +
			"exports: [{volume: v, clients: [{addresses: ['*'], access: ro}]}]",
	} {
		if diff := cmp.Diff(mustDecode(t, plain), mustDecode(t, written)); diff != "" {
			t.Errorf("%s\n%s", written, diff)
		}
	}
}

func TestZeroIsNotTheDefault(t *testing.T) {
	stored, _ := json.Marshal(
		mustDecode(t, db+"terminationGracePeriod: 0\nminReadySeconds: 0\nhealthCheck: {command: x, gracePeriod: 0s}"))
	var set Service
	if err := json.Unmarshal(stored, &set); err != nil {
		t.Fatal(err)
	}
	task := set.Task(Launch{})
	if task.GetKillPolicy().GetGracePeriod().GetNanoseconds() != 0 || task.GetHealthCheck().GetGracePeriodSeconds() != 0 ||
		set.Shape().MinReady != 0 {
		t.Errorf("%s gives %v", stored, task)
	}
	if grace := mustDecode(t, shared+"gracePeriod: 0").NFS.Settings().GraceSeconds; grace != 0 {
		t.Errorf("the server's grace period is %d s", grace)
	}
	if got := mustDecode(t, db).Shape().MinReady; got != 10*time.Second {
		t.Errorf("minReadySeconds is %s by default", got)
	}
	for _, text := range []string{db + "healthCheck: {command: x, interval: 0}", db + "minReadySeconds: -1", shared + "gracePeriod: 500ms"} {
		if _, err := decode(text); err == nil {
			t.Errorf("accepted %s", text)
		}
	}
}

func TestAnNFSRuleThatCanNeverMatchIsRefusedAsNewInputOnly(t *testing.T) {
	for _, test := range []struct{ bind, rules, refusal string }{
		{"", "'*' 10.0.0.1", "earlier rules"},
		{"", "10.0.0.0/8 10.1.0.0/16", "earlier rules"},
		{"", "10.0.0.1 '::ffff:10.0.0.1'", "earlier rules"},
		{"", "10.0.0.0/25 10.0.0.128/26 10.0.0.192/26 10.0.0.0/24", "earlier rules"},
		{"", "0.0.0.0/0 '::/0' '*'", "earlier rules"},
		{"", "10.0.0.0/8 192.168.0.1,10.0.0.1", "earlier rules"},
		{"", "239.1.1.1", "multicast"},
		{"bind: 10.0.0.1\n", "'fd00::/64'", "other IP version"},
		{"", "10.0.0.1 10.0.0.0/25 10.0.0.0/24 0.0.0.0/0 '::1' '*'", ""},
		{"bind: 127.0.0.1\n", "127.0.0.1,'::1'", ""},
	} {
		text := "kind: NFS\nname: n\n" + test.bind + "exports:\n- volume: v\n  clients:\n"
		for addresses := range strings.FieldsSeq(test.rules) {
			text += "  - {access: rw, addresses: [" + addresses + "]}\n"
		}
		service, err := decode(text)
		if (err != nil) != (test.refusal != "") || err != nil && !strings.Contains(err.Error(), test.refusal) {
			t.Errorf("%s: got %v, want %q", test.rules, err, test.refusal)
		}
		if err := service.Validate(); err != nil {
			t.Errorf("%s would not open from a store: %v", test.rules, err)
		}
	}
}
