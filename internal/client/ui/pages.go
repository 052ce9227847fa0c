package ui

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/stowage/stowage/internal/api/schedulerapi"
	"github.com/stowage/stowage/internal/client/status"
)

// page is a template with what it shows.
type page struct {
	title, section, search string
	template               string
	content                any
	code                   int
}

var pages = map[string]func(*index, *http.Request) page{
	"/{$}":            overviewPage,
	"/problems":       problemsPage,
	"/hosts":          hostsPage,
	"/hosts/{name}":   hostPage,
	"/volumes":        volumesPage,
	"/volumes/{name}": namedVolumePage,
	"/volume":         placedVolumePage,
	"/trash":          trashPage,
	"/sets":           setsPage,
	"/sets/{name}":    setPage,
	"/jobs":           jobsPage,
	"/search":         searchPage,
	"/":               func(_ *index, r *http.Request) page { return missingPage("page", r.URL.Path, "") },
}

// glanceRows is how much of a long list another page shows.
const glanceRows = 8

// some is the start of a list, with the number of those left out.
type some[T any] struct {
	Rows []T
	More int
}

func someOf[T any](rows []T, count int) some[T] {
	return some[T]{rows[:min(count, len(rows))], max(len(rows)-count, 0)}
}

type overview struct {
	*index
	Worst                      some[*problem]
	Capacity                   some[*host]
	SomeSets                   some[*set]
	RunningJobs                some[*job]
	Fullest                    listing[*volume]
	HostsReady                 int
	MembersRunning, MembersDue int
}

func overviewPage(x *index, _ *http.Request) page {
	o := overview{
		index: x, Worst: someOf(x.Problems, glanceRows), Fullest: volumeTable.glance(fullest(x.Volumes, glanceRows)),
		RunningJobs: someOf(slices.DeleteFunc(slices.Clone(x.Jobs), func(j *job) bool { return !j.Running() }), glanceRows),
		Capacity:    someOf(troubledFirst(x.Hosts, func(h *host) []*problem { return h.Problems }), glanceRows),
		SomeSets:    someOf(troubledFirst(x.Sets, func(s *set) []*problem { return s.Problems }), glanceRows),
	}
	for _, h := range x.Hosts {
		if h.State() == status.Ready {
			o.HostsReady++
		}
	}
	for _, s := range x.Sets {
		if s.Members != nil {
			o.MembersDue += max(s.Size, len(s.Members))
		}
		for _, m := range s.Members {
			if m.State() == schedulerapi.Running {
				o.MembersRunning++
			}
		}
	}
	return page{title: "Overview", section: "overview", template: "overview", content: o}
}

// troubledFirst leaves the order alone if all fit, so that rows do not move under the reader.
func troubledFirst[T any](rows []T, problems func(T) []*problem) []T {
	if len(rows) > glanceRows {
		rows = slices.Clone(rows)
		slices.SortStableFunc(rows, func(a, b T) int { return cmp.Compare(min(len(problems(b)), 1), min(len(problems(a)), 1)) })
	}
	return rows
}

// listed is a page that is one table.
type listed[T any] struct {
	*index
	List listing[T]
}

func listPage[T any](x *index, title, section, template string, list listing[T]) page {
	return page{title: title, section: section, template: template, content: listed[T]{x, list}}
}

func problemsPage(x *index, r *http.Request) page {
	return listPage(x, "Problems", "problems", "problems", problemTable.list(x.Problems, r.URL.Query(), ""))
}

func hostsPage(x *index, r *http.Request) page {
	return listPage(x, "Hosts", "hosts", "hosts", hostTable.list(x.Hosts, r.URL.Query(), "name"))
}

func volumesPage(x *index, r *http.Request) page {
	return listPage(x, "Volumes", "volumes", "volumes", volumeTable.list(x.Volumes, r.URL.Query(), "name"))
}

func trashPage(x *index, r *http.Request) page {
	return listPage(x, "Trash", "volumes", "trash", volumeTable.list(x.Trash, r.URL.Query(), "name"))
}

func setsPage(x *index, r *http.Request) page {
	return listPage(x, "Sets", "sets", "sets", setTable.list(x.Sets, r.URL.Query(), "name"))
}

func jobsPage(x *index, r *http.Request) page {
	return listPage(x, "Jobs", "jobs", "jobs", jobTable.list(x.Jobs, r.URL.Query(), ""))
}

// detail is the page of one volume, set or host.
type detail[T any] struct {
	It       T
	Problems some[*problem]
	Volumes  listing[*volume]
	Jobs     listing[*job]
	Events   []schedulerapi.Event
}

// events returns the latest that pass a filter, newest first.
func (x *index) events(filter schedulerapi.EventFilter) (latest []schedulerapi.Event) {
	for _, event := range slices.Backward(x.Events) {
		if filter.Selects(event) && len(latest) < 2*glanceRows {
			latest = append(latest, event)
		}
	}
	return latest
}

func hostPage(x *index, r *http.Request) page {
	name := r.PathValue("name")
	i := slices.IndexFunc(x.Hosts, func(h *host) bool { return h.Name == name })
	if i < 0 {
		return missingPage("host", name, "hosts")
	}
	h := x.Hosts[i]
	return page{title: h.Name, section: "hosts", template: "host", content: detail[*host]{
		It: h, Problems: someOf(h.Problems, glanceRows), Volumes: volumeTable.list(h.Volumes, r.URL.Query(), "name"),
		Jobs: jobTable.glance(someOf(h.Jobs, glanceRows).Rows), Events: x.events(schedulerapi.EventFilter{Host: h.Name}),
	}}
}

func setPage(x *index, r *http.Request) page {
	s := x.setNamed(r.PathValue("name"))
	if s == nil {
		return missingPage("set", r.PathValue("name"), "sets")
	}
	return page{title: s.Name, section: "sets", template: "set", content: detail[*set]{
		It: s, Problems: someOf(s.Problems, glanceRows), Volumes: volumeTable.list(s.Volumes, r.URL.Query(), "name"),
		Events: x.events(schedulerapi.EventFilter{Service: s.Name}),
	}}
}

func namedVolumePage(x *index, r *http.Request) page {
	name := r.PathValue("name")
	found := x.volumesNamed[name]
	if len(found) == 0 {
		found = slices.DeleteFunc(slices.Clone(x.Trash), func(v *volume) bool { return v.Name != name })
	}
	switch len(found) {
	case 0:
		return missingPage("volume", name, "volumes")
	case 1:
		return volumePage(x, found[0])
	default:
		return listPage(x, name, "volumes", "namesakes", volumeTable.glance(found))
	}
}

func placedVolumePage(x *index, r *http.Request) page {
	at := place{r.URL.Query().Get("host"), r.URL.Query().Get("id")}
	if v := x.volumeAt[at]; v != nil {
		return volumePage(x, v)
	}
	return missingPage("volume", at.id, "volumes")
}

func volumePage(x *index, v *volume) page {
	return page{title: v.Title(), section: "volumes", template: "volume", content: detail[*volume]{
		It: v, Problems: someOf(v.Problems, glanceRows), Jobs: jobTable.glance(someOf(v.Jobs, glanceRows).Rows),
		Events: x.events(schedulerapi.EventFilter{Volume: v.Title(), Host: v.Host}),
	}}
}

func searchPage(x *index, r *http.Request) page {
	query := r.URL.Query().Get("q")
	return page{title: "Search", search: query, template: "search", content: struct {
		Query   string
		Hosts   listing[*host]
		Sets    listing[*set]
		Volumes listing[*volume]
	}{query, found(hostTable, x.Hosts, query), found(setTable, x.Sets, query), found(volumeTable, x.Volumes, query)}}
}

func found[T any](t table[T], rows []T, query string) listing[T] {
	l := t.glance(t.matching(rows, query))
	l.Rows = someOf(l.Rows, 2*glanceRows).Rows
	return l
}

func missingPage(kind, name, section string) page {
	return page{
		title: "Not found", section: section, template: "missing", code: http.StatusNotFound,
		content: struct{ Kind, Name, Section string }{kind, name, section},
	}
}
