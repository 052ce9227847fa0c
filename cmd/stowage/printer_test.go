package main

import (
	"strings"
	"testing"
)

func TestNoNameSteersTheTerminal(t *testing.T) {
	const name = "a\x1b[2Jb\u009b31mc\u202ed\r"
	var out strings.Builder
	p := &printer{format: formatTable, stdout: &out, stderr: &out}
	p.warn("%s", name)
	p.notice(name)
	if p.printResult(nil, "made %s", name) != nil || p.table([][]string{{name}}) != nil {
		t.Fatal("printing failed")
	}
	execute(t.Context(), []string{"check", name}, strings.NewReader(""), &out, &out)
	if got := out.String(); strings.ContainsAny(got, "\x1b\u009b\u202e\r") || strings.Count(got, "a [2Jb") != 5 {
		t.Errorf("the terminal got %q", got)
	}
}
