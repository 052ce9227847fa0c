package spec

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stowage/stowage/internal/base/document"
)

func TestDiskPoolSpecs(t *testing.T) {
	for fields, want := range map[string]string{
		"name: a\r\nsize: 1GiB\r\n":                    "Profile:default Size:1GiB Spare:1",
		"name: a\nsize: 1GiB\nspare: 0":                "Spare:0",
		"size: 1GiB":                                   "name: is required",
		"name: A/b\nsize: 1GiB":                        "not a DNS label",
		"name: a":                                      "size: is required",
		"name: a\nsize: 1KiB":                          "from 1MiB",
		"name: a\nsize: 1GiB\nspare: -1":               "from 0 to 1000",
		"name: a\nsize: 1GiB\nspares: 2":               `"spare"`,
		"name: a\nsize: 1GiB\nrole: '*'":               "leave it out",
		"name: a\nsize: 1GiB\nplacement: {hosts: [3]}": "placement",
	} {
		doc, err := document.ParseOne("pool.yaml", []byte("kind: diskpool\n"+fields))
		if err != nil {
			t.Fatal(err)
		}
		pool, err := DecodeDiskPool(doc)
		got := fmt.Sprintf("%+v", pool)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", fields, got, want)
		}
	}
}
