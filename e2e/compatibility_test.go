package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestEachOfMesosBehavioursNamesATestThatExists(t *testing.T) {
	const behaviours = 101
	page, err := os.ReadFile("mesos-behaviours.md")
	if err != nil {
		t.Fatal(err)
	}
	reference := regexp.MustCompile("`([a-z0-9/]+)\\.(Test\\w+)`")
	rows := regexp.MustCompile(`(?m)^\| B\d+ \|.*$`).FindAllString(string(page), -1)
	if len(rows) != behaviours {
		t.Errorf("the page has %d rows, want %d", len(rows), behaviours)
	}
	for i, row := range rows {
		if !strings.HasPrefix(row, fmt.Sprintf("| B%d |", i+1)) ||
			!reference.MatchString(row) && !strings.Contains(row, "**Differs:**") {
			t.Errorf("row %d is out of order, or has neither a test nor a difference: %s", i+1, row)
		}
	}
	sources := map[string]string{}
	for _, match := range reference.FindAllStringSubmatch(string(page), -1) {
		dir, name := match[1], match[2]
		if sources[dir] == "" {
			files, _ := filepath.Glob(filepath.Join("..", dir, "*_test.go"))
			for _, file := range files {
				text, err := os.ReadFile(file)
				if err != nil {
					t.Fatal(err)
				}
				sources[dir] += string(text)
			}
		}
		if !strings.Contains(sources[dir], "\nfunc "+name+"(") {
			t.Errorf("%s has no %s", dir, name)
		}
	}
}
