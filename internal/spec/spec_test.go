package spec

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/core/naming"
	"github.com/stowage/stowage/internal/spec/nfsspec"
	"github.com/stowage/stowage/mesos"
)

const db = `kind: StatefulSet
name: db
replicas: 3
command: ./serve.sh
volumeClaimTemplates:
  - {name: data, size: 64MiB, path: data}
`

const shared = `kind: NFS
name: shared
exports:
  - volume: media
    path: /media
    clients:
      - {addresses: [127.0.0.1], access: rw, squash: none}
`

const everything = db + `image: registry.example/db:1.2
user: postgres
env: {TOKEN: "$(reboot); x", LIMIT: 5}
ports: [sql, 31080, {name: peer-sync, port: 31081}]
healthCheck: {tcp: {port: sql}, interval: 5}
serviceName: sql
podManagementPolicy: parallel
terminationGracePeriod: 2m
placement: {label: ssd}
persistentVolumeClaimRetentionPolicy: {whenScaled: delete}
`

func decode(text string) (Service, error) {
	doc, err := document.ParseOne("f.yaml", []byte(text))
	if err != nil {
		return Service{}, err
	}
	return Decode(doc)
}

func mustDecode(t *testing.T, text string, edits ...string) Service {
	t.Helper()
	service, err := decode(strings.NewReplacer(edits...).Replace(text))
	if err != nil {
		t.Fatal(err)
	}
	return service
}

func variablesOf(command *mesos.CommandInfo) map[string]string {
	variables := map[string]string{}
	for _, variable := range command.GetEnvironment().GetVariables() {
		variables[variable.GetName()] = variable.GetValue()
	}
	return variables
}

func TestAMembersIdentity(t *testing.T) {
	service := mustDecode(t, everything)
	task := service.Task(Launch{Ordinal: 2, Hash: "h", PortNumbers: []uint16{31999, 31080, 31081}})
	got := map[string]string{
		"name": task.GetName(), "hostname": task.GetContainer().GetHostname(), "discovery": task.GetDiscovery().GetName(),
		"volume": service.Volumes(2)[0].Name, "command": task.GetCommand().GetValue(), "user": task.GetCommand().GetUser(),
		"image": task.GetContainer().GetMesos().GetImage().GetDocker().GetName(),
	}
	maps.Copy(got, variablesOf(task.GetCommand()))
	maps.Copy(got, task.GetLabels().Map())
	want := map[string]string{
		"name":            "db-2",
		"hostname":        "db-2",
		"discovery":       "db-2.sql",
		"volume":          "data-db-2",
		"command":         `cd "${MESOS_SANDBOX:?}" || exit; ./serve.sh`,
		"user":            "postgres",
		"image":           "registry.example/db:1.2",
		"stowage.hash":    "h",
		"stowage.service": "stateful set db",
		"STOWAGE_SET":     "db",
		"STOWAGE_ORDINAL": "2",
		"STOWAGE_NAME":    "db-2",
		"STOWAGE_FQDN":    "db-2.sql.stowage.mesos",
		"PORT0":           "31999",
		"PORT1":           "31080",
		"PORT2":           "31081",
		"PORT_SQL":        "31999",
		"PORT_PEER_SYNC":  "31081",
		"TOKEN":           "$(reboot); x",
		"LIMIT":           "5",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if check := task.GetHealthCheck(); check.GetTcp().GetPort() != 31999 || check.GetIntervalSeconds() != 5 ||
		len(task.GetDiscovery().GetPorts().GetPorts()) != 3 {
		t.Errorf("the check is %v, and the discovery %v", check, task.GetDiscovery())
	}
}

func TestAnNFSServerRunsWithoutAShell(t *testing.T) {
	task := mustDecode(t,
		shared).Task(Launch{Binary: "/opt/a b/stowage", Address: "10.0.0.1", PortNumbers: []uint16{31049, 31999}})
	var settings nfsspec.Settings
	err := json.Unmarshal([]byte(variablesOf(task.GetCommand())[nfsspec.SettingsVariable]), &settings)
	if err != nil || settings.Validate() != nil || settings.Port != 31049 || settings.Control != "10.0.0.1:31999" {
		t.Errorf("the settings are %+v (%v)", settings, err)
	}
	if task.GetCommand().GetShell() || task.GetHealthCheck().GetCommand().GetShell() {
		t.Errorf("a shell is used: %v", task)
	}
}

func TestTheLongestNamesFit(t *testing.T) {
	service := mustDecode(t, db, "name: db", "name: "+strings.Repeat("s", 58), "name: data",
		"name: "+strings.Repeat("t", 63))
	if err := naming.CheckName(service.Volumes(MaxReplicas - 1)[0].Name); err != nil {
		t.Error(err)
	}
}

func TestHashesOutliveUpgrades(t *testing.T) {
	got := []string{
		Hash("db-0", mustDecode(t, db).Revision()),
		mustDecode(t, everything).Revision(),
		mustDecode(t, shared).Revision(),
	}
	if diff := cmp.Diff([]string{"6673088736f13fb5", "81934de404ecf11d", "14a83caf9c7da5d9"}, got); diff != "" {
		t.Errorf("an upgrade would restart every member: %s", diff)
	}
}

func TestWhatRestartsAMember(t *testing.T) {
	for _, test := range []struct {
		text, from, to string
		restarts       bool
	}{
		{everything, "replicas: 3", "replicas: 5", false},
		{everything, "parallel", "OrderedReady", false},
		{everything, "whenScaled: delete", "whenDeleted: Delete", false},
		{everything, "label: ssd", "label: hdd", false},
		{everything, "64MiB, path: data", "64M, path: ./data/", false},
		{everything, "port: 31081", `port: "31081"`, false},
		{everything, "31080", "31080.0", false},
		{everything, "serve.sh", "other.sh", true},
		{everything, "LIMIT: 5", "LIMIT: 6", true},
		{everything, "path: data", "path: state", true},
		{everything, "serviceName: sql", "serviceName: pg", true},
		{shared, "access: rw", "access: ro", false},
		{shared, "volume: media", "volume: media\n    size: 1GiB", false},
		{shared, "path: /media", "path: /films", true},
		{shared, "exports:", "port: 31049\nexports:", true},
	} {
		if restarts := mustDecode(t, test.text).Revision() !=
			mustDecode(t, test.text, test.from, test.to).Revision(); restarts != test.restarts {
			t.Errorf("from %q to %q restarts: %v", test.from, test.to, restarts)
		}
	}
}

func TestABadSpecNamesItsLineAndCause(t *testing.T) {
	edit := func(text, from, to string) string { return strings.Replace(text, from, to, 1) }
	for _, test := range []struct{ text, line, cause string }{
		{edit(db, "name: db", "name: DB"), "2", "DNS label"},
		{edit(db, "name: db", "name: "+strings.Repeat("a", 59)), "2", "58 characters"},
		{edit(db, "name: data", "name: "+strings.Repeat("a", 64)), "6", "up to 63"},
		{edit(db, "replicas: 3", "replicas: -1"), "3", "from 0 to 10000"},
		{edit(db, "replicas", "replica"), "3", `did you mean "replicas"`},
		{edit(db, "command: ./serve.sh", "command: ''"), "4", "is empty"},
		{edit(db, "64MiB", "64"), "6", "ambiguous"},
		{edit(db, "size: 64MiB, ", ""), "6", "required"},
		{edit(db, "path: data", "path: /var/lib/db"), "6", "one plain name"},
		{edit(db, "path: data", "path: a/b"), "6", "one plain name"},
		{edit(db, "path: data", "path: x/../data"), "6", "one plain name"},
		{edit(db, "path: data", "path: stdout"), "6", "one plain name"},
		{db + "  - {name: log, size: 1G, path: data}\n", "7", "path of the template data"},
		{db + "cpus: 0\n", "7", "0.001"},
		{db + "env: {STOWAGE_NAME: x}\n", "7", "set by Stowage"},
		{db + "env: {A=B: x}\n", "7", "not the name of a variable"},
		{db + "env: {A: \"\\0\"}\n", "7", "NUL"},
		{db + "user: 'a; reboot'\n", "7", "not the name of a user"},
		{db + "ports: [70000]\n", "7", "65535"},
		{db + "ports: [a, {name: a}]\n", "7", "repeats"},
		{db + "healthCheck: {tcp: {port: sql}}\n", "7", "entry of ports"},
		{db + "healthCheck: {interval: 1s}\n", "7", "exactly one"},
		{db + "placement: {host_pattern: '['}\n", "7", "glob"},
		{db + "persistentVolumeClaimRetentionPolicy: {whenScaled: Keep}\n", "7", "Retain or Delete"},
		{"apiVersion: apps/v1\n" + db, "1", "Kubernetes manifest"},
		{edit(shared, "path: /media", "path: media"), "5", "like /media"},
		{edit(shared, "volume: media", "volume: ../x"), "4", "must start with a letter"},
		{edit(shared, "access: rw", "access: write"), "7", "rw, ro or none"},
		{edit(shared, "127.0.0.1", "'127.0.0.1; Access_Type = RW'"), "7", "not an IP address"},
		{shared + "gracePeriod: 10m\n", "8", "180 seconds"},
		{shared + "labels: {stowage.hash: x}\n", "8", "own prefix"},
	} {
		if _, err := decode(test.text); err == nil || !strings.HasPrefix(err.Error(), "f.yaml:"+test.line+":") ||
			!strings.Contains(err.Error(), test.cause) {
			t.Errorf("got %v, want line %s and %q", err, test.line, test.cause)
		}
	}
}

func TestNamesThatCouldCollide(t *testing.T) {
	set := func(name, template string) Service {
		return mustDecode(t, db, "name: db", "name: "+name, "name: data", "name: "+template)
	}
	export := func(volume string) Service { return mustDecode(t, shared, "volume: media", "volume: "+volume) }
	for _, test := range []struct {
		a, b  Service
		clash bool
	}{
		{set("a-b", "c"), set("b", "c-a"), true},
		{set("db", "data"), set("db-7", "log"), true},
		{set("db", "data"), export("data-db-77"), true},
		{export("media"), mustDecode(t, shared, "shared", "other"), true},
		{set("a-b", "c"), set("b", "c"), false},
		{set("db", "data"), set("db-07", "data"), false},
		{set("db", "data"), export("data-db"), false},
	} {
		if one, other := test.a.Clash(test.b), test.b.Clash(test.a); (one != nil) != test.clash ||
			(other != nil) != test.clash {
			t.Errorf("%s and %s give %v and %v", test.a, test.b, one, other)
		}
	}
}

func TestAVolumesProfileCannotChange(t *testing.T) {
	if mustDecode(t, db, "64MiB", "64MiB, profile: fast").Follows(mustDecode(t, db)) == nil {
		t.Error("the change passed")
	}
}

// Whatever is accepted can be launched, and reads the same when it is exported or stored.
func FuzzDecode(f *testing.F) {
	for _, seed := range []string{db, shared, everything, db + "ports: [{}]\nhealthCheck: {http: {}}\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		service, err := decode(text)
		if err != nil {
			return
		}
		service.Task(Launch{PortNumbers: make([]uint16, len(service.Shape().Ports))})
		exported, _ := json.Marshal(service.Document())
		again, err := decode(string(exported))
		if err != nil || again.Revision() != service.Revision() {
			t.Fatalf("%s reads back as %+v (%v)", exported, again.Document(), err)
		}
		stored, _ := json.Marshal(service)
		var loaded Service
		if err := json.Unmarshal(stored, &loaded); err != nil || loaded.Validate() != nil ||
			loaded.Revision() != service.Revision() {
			t.Fatalf("%s loads as %+v (%v)", stored, loaded.Document(), err)
		}
	})
}
