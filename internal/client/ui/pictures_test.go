package ui

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/stowage/stowage/internal/testkit/browser"
	"github.com/stowage/stowage/internal/testkit/fleet"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

var pictures = flag.String("pictures", "", "save a picture of each page in this `directory`")

func TestEveryPageFitsAPhone(t *testing.T) {
	t.Parallel()
	state := smallCluster()
	crashLoops(&state)
	state.Hosts[0].Volumes[0].Used = 187 * gib
	url, _ := serve(t, fleet.Start(t, state))
	tab := browser.Start(t)
	complaints := tab.Complaints()
	for _, p := range []struct{ name, path, shows string }{
		{"overview", "/", "bulk sdb, sdc"},
		{"problems", "/problems", "stowage logs kafka-2"},
		{"hosts", "/hosts", "node3"},
		{"host", "/hosts/node1", "/dev/nvme0n1"},
		{"volumes", "/volumes", "data-kafka-2"},
		{"volume", "/volumes/data-postgres-0", "before-upgrade"},
		{"sets", "/sets", "kafka-2 · crash loop"},
		{"set", "/sets/kafka", "Command exited with status 1"},
		{"jobs", "/jobs", "backup"},
		{"search", "/search?q=etcd", "data-etcd-1"},
	} {
		browser.Run(tab, chromedp.EmulateViewport(375, 740))
		tab.Open(url + p.path)
		tab.Await("main", p.shows)
		// A card hides what does not fit it, so each is measured.
		if wide := browser.Eval[[]string](tab, `[...document.querySelectorAll("html, .card")].
			filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.innerText.slice(0, 40))`); len(wide) > 0 {
			t.Errorf("%s is too wide in %q", p.path, wide)
		}
		if *pictures != "" {
			savePictures(t, tab, p.name)
		}
	}
	if all := complaints(); len(all) > 0 {
		t.Errorf("the browser complains: %q", all)
	}
}

func savePictures(t *testing.T, tab *browser.Tab, name string) {
	save := func(variant string, action chromedp.Action[[]byte]) {
		testenv.Must(t, os.WriteFile(filepath.Join(*pictures, name+"-"+variant+".png"), browser.Run(tab, action), 0o644))
	}
	save("phone", chromedp.FullScreenshot(100))
	browser.Run(tab, chromedp.EmulateViewport(1200, 780))
	for _, theme := range []string{"light", "dark"} {
		browser.Eval[string](tab, fmt.Sprintf("document.documentElement.dataset.theme = %q", theme))
		save(theme, chromedp.CaptureScreenshot())
	}
}
