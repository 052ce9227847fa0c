package ui

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stowage/stowage/internal/spec"
)

const rowsOnAPage = 100

// table says how one kind of row is searched and sorted. Its columns are in the order of its template's cells.
type table[T any] struct {
	words   func(T) []string
	columns []column[T]
}

type column[T any] struct {
	title, class string
	// compare gives the order of a first click. Without it the column cannot be sorted.
	compare func(a, b T) int
	// largestFirst says that this order is a descending one.
	largestFirst bool
}

func byText[T any](title, class string, text func(T) string) column[T] {
	return column[T]{title: title, class: class, compare: func(a, b T) int { return compareNames(text(a), text(b)) }}
}

func byNumber[T any](title, class string, number func(T) int64) column[T] {
	return column[T]{title, class, func(a, b T) int { return cmp.Compare(number(b), number(a)) }, true}
}

// compareNames puts db-2 before db-10.
func compareNames(a, b string) int {
	split := func(name string) (string, int) {
		if stem, number, ok := spec.SplitMember(name); ok {
			return stem, number
		}
		return name, -1
	}
	aStem, aNumber := split(a)
	bStem, bNumber := split(b)
	return cmp.Or(strings.Compare(aStem, bStem), cmp.Compare(aNumber, bNumber))
}

// listing is one page of a table. The search, the order and the page are all in the URL, so that a link keeps them.
type listing[T any] struct {
	Rows  []T
	Heads []head
	// First and Last count from 1, among the Matching ones of the Total.
	First, Last, Matching, Total int
	Query, Sort                  string
	Previous, Next               string
}

type head struct{ Title, Class, URL, Order string }

// glance is a listing that has no controls.
func (t table[T]) glance(rows []T) listing[T] {
	l := listing[T]{Rows: rows, Total: len(rows), Matching: len(rows)}
	for _, c := range t.columns {
		l.Heads = append(l.Heads, head{Title: c.title, Class: c.class})
	}
	return l
}

func (t table[T]) matching(rows []T, query string) []T {
	wanted := strings.Fields(strings.ToLower(query))
	if len(wanted) == 0 {
		return slices.Clone(rows)
	}
	return slices.DeleteFunc(slices.Clone(rows), func(row T) bool {
		text := strings.ToLower(strings.Join(t.words(row), " "))
		return slices.ContainsFunc(wanted, func(word string) bool { return !strings.Contains(text, word) })
	})
}

// list applies a URL's q, sort and page. Without sort, it goes by the column named first, if there is one.
func (t table[T]) list(rows []T, query url.Values, first string) listing[T] {
	l := t.glance(t.matching(rows, query.Get("q")))
	l.Total, l.Query, l.Sort = len(rows), query.Get("q"), query.Get("sort")
	with := func(name, value string) string {
		changed := maps.Clone(query)
		changed.Del("page")
		changed.Set(name, value)
		return "?" + changed.Encode()
	}
	sorted, reversed := strings.CutPrefix(cmp.Or(l.Sort, first), "-")
	for i, c := range t.columns {
		if c.compare == nil {
			continue
		}
		key, h := strings.ReplaceAll(strings.ToLower(c.title), " ", "-"), &l.Heads[i]
		if h.URL = with("sort", key); key != sorted {
			continue
		}
		if h.Order = "ascending"; reversed != c.largestFirst {
			h.Order = "descending"
		}
		if reversed {
			slices.SortStableFunc(l.Rows, func(a, b T) int { return c.compare(b, a) })
		} else {
			slices.SortStableFunc(l.Rows, c.compare)
			h.URL = with("sort", "-"+key)
		}
	}
	number, _ := strconv.Atoi(query.Get("page"))
	last := max(1, (l.Matching+rowsOnAPage-1)/rowsOnAPage)
	if number = min(max(number, 1), last); number > 1 {
		l.Previous = with("page", strconv.Itoa(number-1))
	}
	if number < last {
		l.Next = with("page", strconv.Itoa(number+1))
	}
	l.First, l.Last = (number-1)*rowsOnAPage+1, min(number*rowsOnAPage, l.Matching)
	l.Rows = l.Rows[l.First-1 : l.Last]
	return l
}

var volumeTable = table[*volume]{
	words: func(v *volume) []string { return []string{v.Name, v.ID, v.Host, v.Profile, v.State, v.Task} },
	columns: []column[*volume]{
		byText("Name", "", (*volume).Title),
		byText("Host", "wide", func(v *volume) string { return v.Host }),
		byText("Profile", "wider", func(v *volume) string { return v.Profile }),
		byText("State", "wide", func(v *volume) string { return v.State }),
		byNumber("Size", "number", func(v *volume) int64 { return v.Size }),
		byNumber("Use", "", func(v *volume) int64 { return int64(v.Fullness()) }),
		byNumber("Snapshots", "number wider", func(v *volume) int64 { return int64(len(v.Snapshots)) }),
		byNumber("Last backup", "wide", func(v *volume) int64 {
			if b := v.LastBackup(); b != nil {
				return b.Last.Unix()
			}
			return time.Time{}.Unix() - 1
		}),
	},
}

var hostTable = table[*host]{
	words: func(h *host) []string { return []string{h.Name, h.Host.ID.GetValue(), h.State()} },
	columns: []column[*host]{
		byText("Name", "", func(h *host) string { return h.Name }),
		byText("State", "", (*host).State),
		byNumber("Taken", "", func(h *host) int64 { return int64(takenPercent(h.Space)) }),
		byNumber("Free", "number wide", func(h *host) int64 { return h.Space.Free }),
		byNumber("Volumes", "number wide", func(h *host) int64 { return int64(len(h.Volumes)) }),
		byNumber("Members", "number wider", func(h *host) int64 { return int64(len(h.Members)) }),
		byNumber("Problems", "number wide", func(h *host) int64 { return int64(len(h.Problems)) }),
	},
}

var setTable = table[*set]{
	words: func(s *set) []string {
		words := []string{s.Name, s.Kind}
		for _, m := range s.Members {
			words = append(words, m.Name, m.Host, m.State())
		}
		return words
	},
	columns: []column[*set]{
		byText("Name", "", func(s *set) string { return s.Name }),
		byText("Kind", "wide", func(s *set) string { return s.Kind }),
		byNumber("Running", "number", func(s *set) int64 { return int64(s.Running) }),
		{title: "Members"},
		byNumber("Created", "wide", func(s *set) int64 { return s.Created.Unix() }),
	},
}

var jobTable = table[*job]{
	words: func(j *job) []string {
		return append([]string{j.ID, string(j.Kind), string(j.State), j.Host, j.Snapshot, j.Message}, j.Volumes...)
	},
	columns: []column[*job]{
		byText("Job", "", func(j *job) string { return string(j.Kind) }),
		byText("Volume", "", func(j *job) string { return j.Subjects[0].Text }),
		byText("Host", "wide", func(j *job) string { return j.Host }),
		byText("State", "", func(j *job) string { return string(j.State) }),
		byNumber("Started", "wide", func(j *job) int64 { return j.Started.UnixNano() }),
		{title: "Progress", class: "wide"},
	},
}

var problemTable = table[*problem]{
	words: func(p *problem) []string { return append([]string{string(p.Level), p.Check, p.Message}, p.Hosts...) },
}
