package spec

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/mesos"
)

func decodeSet(keys string) (Service, error) {
	doc, err := document.ParseOne("db.yaml", []byte("{kind: StatefulSet, name: db, "+keys+"}"))
	if err != nil {
		return Service{}, err
	}
	return Decode(doc)
}

func taskOfSet(t *testing.T, keys string) (Service, *mesos.TaskInfo) {
	t.Helper()
	service, err := decodeSet(keys)
	if err != nil {
		t.Fatal(err)
	}
	return service, service.Task(Launch{})
}

// runInImage runs a command as Mesos does with an image: in the image's WORKDIR, away from the sandbox.
func runInImage(command *mesos.CommandInfo, workDir, sandbox string) (string, error) {
	cmd := exec.Command("sh", "-c", command.GetValue())
	cmd.Dir, cmd.Env = workDir, []string{"MESOS_SANDBOX=" + sandbox}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestWithAnImageARelativePathLeadsToTheVolume(t *testing.T) {
	_, task := taskOfSet(t, `image: db, command: "echo row > data/f # a comment", healthCheck: {command: "test -s data/f"},
		volumeClaimTemplates: [{name: data, size: 1GiB}]`)
	workDir, sandbox := t.TempDir(), t.TempDir()
	for _, dir := range []string{workDir, sandbox} {
		if err := os.Mkdir(dir+"/data", 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for _, command := range []*mesos.CommandInfo{task.Command, task.HealthCheck.Command} {
		if output, err := runInImage(command, workDir, sandbox); err != nil {
			t.Fatal(err, output)
		}
	}
	if row, _ := os.ReadFile(sandbox + "/data/f"); string(row) != "row\n" {
		t.Errorf("the volume holds %q", row)
	}
}

func TestAnAbsolutePathIsMountedInTheImage(t *testing.T) {
	service, task := taskOfSet(t, `image: postgres, volumeClaimTemplates: [
		{name: wal, size: 1GiB, path: /var/lib/postgresql/data/pg_wal/}, {name: data, size: 1GiB, path: /var/lib/postgresql/data}]`)
	volumes, mounts := service.Volumes(0), task.Container.Volumes
	if len(mounts) != 2 || task.Command.GetShell() || task.Command.Value != nil {
		t.Fatalf("the task is %v", task)
	}
	// The outer mount comes first, or it would hide the inner one.
	for i, want := range []string{"/var/lib/postgresql/data", "/var/lib/postgresql/data/pg_wal"} {
		source, inSandbox := mounts[i].GetSource().GetSandboxPath(), volumes[1-i].Path
		if mounts[i].GetContainerPath() != want || source.GetPath() != inSandbox || strings.Contains(inSandbox, "/") ||
			source.GetType() != mesos.Volume_Source_SandboxPath_SELF || mounts[i].GetMode() != mesos.Volume_RW {
			t.Errorf("the volume at %q has the mount %v", inSandbox, mounts[i])
		}
	}
}

func TestACommandDoesNotStartUnlessAnAbsolutePathIsItsVolume(t *testing.T) {
	sandbox, path := t.TempDir(), filepath.Join(t.TempDir(), "it's $HOME")
	service, task := taskOfSet(t,
		`image: db, command: pwd, volumeClaimTemplates: [{name: data, size: 1GiB, path: "`+path+`"}]`)
	volume := filepath.Join(sandbox, service.Volumes(0)[0].Path)
	if err := os.Mkdir(volume, 0o755); err != nil {
		t.Fatal(err)
	}
	if output, err := runInImage(task.Command, "/", sandbox); err == nil || !strings.Contains(output, path+" is not") {
		t.Errorf("without the mount: %q, %v", output, err)
	}
	if err := os.Symlink(volume, path); err != nil {
		t.Fatal(err)
	}
	if output, err := runInImage(task.Command, "/", sandbox); err != nil || output != "/\n" {
		t.Errorf("with the mount: %q, %v", output, err)
	}
}

func TestAPathThatCannotHoldTheDataIsRefused(t *testing.T) {
	for _, c := range []struct{ keys, path, want string }{
		{"image: db", "data", "entry point starts in the image's WORKDIR"},
		{"command: run", "/var/lib/db", "needs an image"},
		{"image: db", "/", "cannot be at or above /"},
		{"image: db", "/mnt", "/mnt/mesos/sandbox"},
		{"image: db", "/dev/shm", "/dev"},
		{"image: db", "/var/run/db", "link"},
		{"image: db", "/var/../db", `".."`},
		{"image: db", `"/a\nb"`, "control character"},
		{"image: db", "/" + strings.Repeat("a/", 600), "1024 bytes"},
	} {
		_, err := decodeSet(c.keys + ", volumeClaimTemplates: [{name: data, size: 1GiB, path: " + c.path + "}]")
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %s: %v", c.keys, c.path, err)
		}
	}
}

func TestAStoredEntryPointWithARelativePathStillOpens(t *testing.T) {
	set := &StatefulSet{}
	err := json.Unmarshal([]byte(`{"kind": "StatefulSet", "name": "db", "replicas": 1, "image": "db", "cpus": 1, "mem": "64MiB",
		"volumeClaimTemplates": [{"name": "data", "size": "1GiB", "path": "data"}]}`), set)
	if err == nil {
		err = Service{StatefulSet: set}.Validate()
	}
	if err != nil {
		t.Error(err)
	}
}
