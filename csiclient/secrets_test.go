package csiclient

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

func writeSecret(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "secrets")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

type withSecrets interface{ GetSecrets() map[string]string }

func TestEachCallGetsItsOwnSecrets(t *testing.T) {
	p := startPlugin(t, "v1")
	p.on("ControllerPublishVolume", says(`publish_context {key: "lun" value: "7"}`))
	own := func(call string) string { return writeSecret(t, "for: "+call) }
	c := p.client(Options{Secrets: SecretFiles{
		CreateVolume:        own("CreateVolume"),
		DeleteVolume:        own("DeleteVolume"),
		ValidateVolume:      own("ValidateVolumeCapabilities"),
		ControllerPublish:   own("ControllerPublishVolume"),
		ControllerUnpublish: own("ControllerUnpublishVolume"),
		NodeStage:           own("NodeStageVolume"),
		Default:             own("NodePublishVolume"),
	}})
	wholeLife(t, c)
	wantError(t, c.ValidateVolume(t.Context(), "v", nil, class), codes.FailedPrecondition)
	seen := 0
	for call, requests := range p.requests {
		if request, ok := requests[0].(withSecrets); ok {
			if seen++; request.GetSecrets()["for"] != call {
				t.Errorf("%s got %v", call, request.GetSecrets())
			}
		}
	}
	if seen != 7 {
		t.Errorf("%d calls have secrets", seen)
	}
}

func TestSecretsAreReadAtEachCall(t *testing.T) {
	p, dir := startPlugin(t, "v1"), filepath.Join(t.TempDir(), "secrets")
	c := p.client(Options{Secrets: SecretFiles{Default: dir}})
	wantError(t, c.DeleteVolume(t.Context(), "v"), codes.Unavailable, "cannot read the secrets", dir)
	write := func(name, text string) error { return os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600) }
	must(t, errors.Join(os.MkdirAll(dir+"/nested", 0o700), write(".hidden", "x"), write("pem", "a\nb\n")))
	for i, password := range []string{"first", "second"} {
		must(t, errors.Join(write("password", password+"\n"), c.DeleteVolume(t.Context(), "v")))
		if diff := cmp.Diff(map[string]string{"password": password, "pem": "a\nb\n"},
			p.received("DeleteVolume")[i].(withSecrets).GetSecrets()); diff != "" {
			t.Error(diff)
		}
	}
}

func TestAnEchoedSecretIsBlanked(t *testing.T) {
	const secret = `hunter"2<é`
	p := startPlugin(t, "v1")
	path := writeSecret(t, "password: "+secret)
	c := p.client(Options{Secrets: SecretFiles{NodeStage: path, CreateVolume: writeSecret(t, "key: hunter-three")}})
	p.on("NodeStageVolume", func(_ context.Context, request proto.Message) (string, error) {
		// The file is rotated while the call runs.
		if err := os.Remove(path); err != nil {
			return "", err
		}
		return "", status.Errorf(codes.Unauthenticated, "refused %s, %[1]q, %v, %s and hunter-three", secret, request,
			base64.StdEncoding.EncodeToString([]byte(secret)))
	})
	err := c.NodeStage(t.Context(), attachment)
	wantError(t, err, codes.Unauthenticated, `refused [secret], "[secret]"`)
	if all := fmt.Sprintf("%+v %v",
		err, status.Convert(err).Proto()); strings.Contains(all, "hunter") ||
		strings.Contains(all, "aHVudGVy") {
		t.Error(all)
	}
}

func TestOverlappingSecretsLeaveNothing(t *testing.T) {
	if got := (SecretFiles{Default: writeSecret(t, "a: abcd\nb: cdef\nc: ''")}).Redact("x abcdef y"); got != "x [secret] y" {
		t.Error(got)
	}
}

func FuzzParseSecrets(f *testing.F) {
	for _, text := range []string{`{"password": "hunter2"}`, "password: hunter2", "hunter2", "password: [hunter2]", `{"password": hunter2}`, "a: *hunter2"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := parseSecrets("f", data); err != nil &&
			!strings.HasSuffix(err.Error(), ": expected a JSON or YAML mapping from keys to strings") {
			t.Errorf("the error may quote the file: %v", err)
		}
	})
}
