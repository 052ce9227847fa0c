package restic

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/testkit/testenv"
)

func readEnvText(t *testing.T, text string) ([]string, error) {
	path := t.TempDir() + "/env"
	testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return readEnvFile(path)
}

func TestAnEnvFileIsReadAsPeopleWriteIt(t *testing.T) {
	for _, text := range []string{
		"ID=me\nKEY=a$b#c=",
		"\ufeff# S3\r\n\r\nexport ID = me \r\nKEY='a$b#c='\r\n",
		"  ID=\"me\"\nKEY=\"a$b#c=\"\n",
		"ID=me # the account\nKEY='a$b#c='  # rotated in May\n",
	} {
		if got, err := readEnvText(t, text); err != nil || !slices.Equal(got, []string{"ID=me", "KEY=a$b#c="}) {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}

func TestABadEnvFileIsRefusedAndNotQuoted(t *testing.T) {
	for _, text := range []string{"KEY: hush", "KEY='hush", "KEY='hush'hush", "RESTIC_PASSWORD=hush", "RESTIC_REPOSITORY_FILE=hush"} {
		if _, err := readEnvText(t, text); err == nil || strings.Contains(err.Error(), "hush") || !strings.Contains(err.Error(), "env:1") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func TestKeysAreCutFromWhatResticSays(t *testing.T) {
	r := Repository{hide: hiding([]string{"ID=hush", "KEY=hush-hush", "TRIES=1"})}
	if got := r.clean("try 1:\n hush-hush is not the key of hush"); got != "try 1: $KEY is not the key of $ID" {
		t.Error(got)
	}
}

func TestAMissingOrOldResticIsNamed(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	if _, err := New(t.Context(), Config{}); err == nil || !strings.Contains(err.Error(), "restic is missing") {
		t.Error(err)
	}
	testenv.Must(t, os.WriteFile(dir+"/restic", []byte("#!/bin/sh\necho restic 0.14.0 compiled with go1.19\n"), 0o700))
	if _, err := New(t.Context(), Config{}); err == nil || !strings.Contains(err.Error(), "0.14, which is too old") {
		t.Error(err)
	}
}
