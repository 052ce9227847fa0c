package ui

import (
	"testing"
	"time"

	"github.com/stowage/stowage/internal/testkit/browser"
	"github.com/stowage/stowage/internal/testkit/fleet"
)

// BenchmarkFirstPage asks a stowage ui that knows nothing yet. The simulation shares its process.
func BenchmarkFirstPage(b *testing.B) {
	f := fleet.Start(b, largeCluster())
	b.Run("served", func(b *testing.B) {
		for range b.N {
			url, stop := serve(b, f)
			await(b, url, "Hosts ready 50 of 50", "Volumes 5000", "Members running 1500 of 1500")
			b.StopTimer()
			stop()
			b.StartTimer()
		}
	})
	tab := browser.Start(b)
	b.Run("shown", func(b *testing.B) {
		for range b.N {
			url, stop := serve(b, f)
			tab.Open(url)
			tab.Await("#totals", "Hosts ready 50 of 50")
			b.StopTimer()
			tab.Open("about:blank")
			stop()
			b.StartTimer()
		}
	})
}

// BenchmarkTabs counts the calls that the master gets while tabs are open and visible.
func BenchmarkTabs(b *testing.B) {
	const span = 20 * time.Second
	f := fleet.Start(b, largeCluster())
	url, _ := serve(b, f)
	tabs := []*browser.Tab{browser.Start(b)}
	callsWith := func(count int) float64 {
		for len(tabs) < count {
			tabs = append(tabs, tabs[0].Another())
		}
		for _, tab := range tabs {
			tab.Open(url)
			tab.Await("#totals", "50 of 50")
		}
		before := f.MasterCalls.Load()
		time.Sleep(span)
		for _, tab := range tabs {
			if browser.Eval[bool](tab, "document.hidden") {
				b.Fatal("a tab was hidden, and so asked nothing")
			}
		}
		return float64(f.MasterCalls.Load()-before) / span.Seconds()
	}
	one, ten := callsWith(1), callsWith(10)
	b.ReportMetric(one, "calls/s-with-1-tab")
	b.ReportMetric(ten, "calls/s-with-10-tabs")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkTroubleShows measures the time from a change in the large cluster until an open tab shows it.
func BenchmarkTroubleShows(b *testing.B) {
	f := fleet.Start(b, largeCluster())
	url, _ := serve(b, f)
	tab := browser.Start(b)
	tab.Open(url)
	for _, trouble := range []struct {
		name, shows string
		change      func(*fleet.State)
	}{
		{"full-volume", "is full", fillUp},
		{"crash-loop", "crash loop", crashLoops},
		{"agent-gone", "not connected", func(s *fleet.State) { s.Hosts[7].Disconnected = true }},
		{"host-silent", "fallen silent", func(s *fleet.State) { s.Hosts[7].Hung = true }},
	} {
		var worst time.Duration
		for range b.N {
			tab.Await("h1", "No problem")
			f.Change(trouble.change)
			worst = max(worst, tab.Await("#problems", trouble.shows))
			f.Change(func(s *fleet.State) {
				s.Services, s.Hosts[0].Volumes[0].Used = largeCluster().Services, 0
				s.Hosts[7].Disconnected, s.Hosts[7].Hung = false, false
			})
		}
		b.ReportMetric(worst.Seconds(), "worst-s-"+trouble.name)
	}
	b.ReportMetric(0, "ns/op")
}
