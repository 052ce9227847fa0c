package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func readText(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Error(err)
	}
	return string(content)
}

func TestTheManualNamesOnlyPagesAndTestsThatExist(t *testing.T) {
	var tests strings.Builder
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, "_test.go") {
			tests.WriteString(readText(t, path))
		}
		return err
	})
	pages, _ := filepath.Glob("../docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatal("no pages: ", err)
	}
	names, links := regexp.MustCompile(`\b(Test|Benchmark)[A-Z]\w+`), regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`)
	headings, punctuation := regexp.MustCompile(`(?m)^#+ (.*)$`), regexp.MustCompile(`[^\w -]`)
	for _, page := range append(pages, "../README.md", "../CHANGELOG.md", "../CONTRIBUTING.md", "mesos-behaviours.md") {
		text := readText(t, page)
		for _, name := range names.FindAllString(text, -1) {
			if !strings.Contains(tests.String(), "\nfunc "+name+"(") {
				t.Errorf("%s names %s, which does not exist", page, name)
			}
		}
		for _, link := range links.FindAllStringSubmatch(text, -1) {
			target, found := text, link[2] == ""
			if link[1] != "" {
				target = readText(t, filepath.Join(filepath.Dir(page), link[1]))
			}
			for _, heading := range headings.FindAllStringSubmatch(target, -1) {
				found = found ||
					link[2] == strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-")
			}
			if !found {
				t.Errorf("%s links to %s#%s, which has no such heading", page, link[1], link[2])
			}
		}
	}
}
