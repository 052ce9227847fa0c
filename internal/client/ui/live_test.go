package ui

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/stowage/stowage/internal/testkit/browser"
	"github.com/stowage/stowage/internal/testkit/fleet"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

func TestThePageFollowsTheClusterAndKeepsTheReadersPlace(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, smallCluster())
	url, stop := serve(t, f)
	tab := browser.Start(t)
	complaints := tab.Complaints()
	browser.Run(tab, chromedp.EmulateViewport(1280, 300))
	tab.Open(url)
	tab.Await("h1", "No problem")

	// The reader opens a host with the keyboard, selects some words, and has scrolled down.
	const row = `document.querySelector("[data-key=node2] summary")`
	browser.Eval[bool](tab, row+".focus(), true")
	tab.Press(kb.Enter)
	tab.Await("[data-key=node2]", "data-postgres-1")
	top := browser.Eval[float64](tab, `getSelection().selectAllChildren(document.querySelector("[data-key=node2] a")), `+
		row+".scrollIntoView(), "+row+".getBoundingClientRect().top")

	f.Change(fillUp)
	tab.Await("#problems", "data-postgres-0 is full")
	tab.Await("#problems .command", "stowage volume resize data-postgres-0 300GiB")
	f.Change(crashLoops)
	tab.Await("#sets", "kafka-2 · crash loop")
	f.Change(func(s *fleet.State) { s.Hosts[2].Hung = true })
	tab.Await("#capacity", "node3 silent")

	if now := browser.Eval[float64](tab, row+".getBoundingClientRect().top"); now < top-2 || now > top+2 {
		t.Errorf("the reader's row has moved from %v to %v", top, now)
	}
	if !browser.Eval[bool](tab, "document.activeElement === "+row+" && "+row+".parentNode.open") {
		t.Error("the reader's row has closed, or lost the focus")
	}
	if selected := browser.Eval[string](tab, "getSelection().toString()"); selected != "node2" {
		t.Errorf("the selection has become %q", selected)
	}

	f.Change(func(s *fleet.State) { s.MasterDown = true })
	tab.Await("#notices", "the master is down")
	tab.Await("#problems", "data-postgres-0 is full")
	f.Change(func(s *fleet.State) { s.MasterDown = false })
	testenv.Eventually(t, "the notice to go", func() bool { return tab.Text("#notices, .pulse") == "Live" })
	if tab.Reloaded() {
		t.Error("the page was reloaded")
	}

	tab.Open(url + "/volumes")
	// A typed slash only moves the focus, but chromedp sends its character even so.
	tab.Press("/" + kb.Backspace + "kafka")
	rowsAre := func(names string) {
		t.Helper()
		testenv.Eventually(t, "the rows "+names, func() bool { return tab.Text("tbody th") == names })
	}
	rowsAre("data-kafka-0 data-kafka-1 data-kafka-2")
	tab.Press(strings.Repeat(kb.Tab, 6) + kb.Enter)
	rowsAre("data-kafka-1 data-kafka-0 data-kafka-2")
	if link := browser.Eval[string](tab, "location.search"); link != "?q=kafka&sort=use" || tab.Reloaded() {
		t.Errorf("filtering and sorting have led to %q, or reloaded the page", link)
	}

	stop()
	tab.Await("#notices", "stowage ui does not answer")
	if all := complaints(); len(all) > 0 {
		t.Errorf("the browser complains: %q", all)
	}
}
