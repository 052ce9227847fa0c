package ui

import (
	"html"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/client/cluster"
	"github.com/stowage/stowage/internal/testkit/fleet"
	"github.com/stowage/stowage/internal/testkit/testenv"
)

var (
	tags  = regexp.MustCompile(`<[^>]*>`)
	links = regexp.MustCompile(`(?:href|src)="([^"]+)`)
)

func await(t testing.TB, url string, wanted ...string) (body string) {
	t.Helper()
	testenv.Eventually(t, url+" to say "+strings.Join(wanted, ", "), func() bool {
		_, body = get(t, url)
		text := strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(body, " "))), " ")
		return !slices.ContainsFunc(wanted, func(words string) bool { return !strings.Contains(text, words) })
	})
	return body
}

func TestOnlyThePageItselfAndLinksAreAnswered(t *testing.T) {
	t.Parallel()
	url, _ := serve(t, fleet.Start(t, smallCluster()))
	await(t, url, "node1")
	from := func(site, mode, destination string) []string {
		return []string{"Sec-Fetch-Site", site, "Sec-Fetch-Mode", mode, "Sec-Fetch-Dest", destination}
	}
	for name, test := range map[string]struct {
		headers []string
		served  bool
	}{
		"a typed address":        {from("none", "navigate", "document"), true},
		"its own update":         {from("same-origin", "cors", "empty"), true},
		"a link in a chat":       {from("cross-site", "navigate", "document"), true},
		"a tunnel's port":        {[]string{"Host", "localhost:9000"}, true},
		"another name":           {[]string{"Host", "example.test"}, false},
		"another site's fetch":   {from("cross-site", "no-cors", "empty"), false},
		"another site's frame":   {from("cross-site", "navigate", "iframe"), false},
		"another port's script":  {from("same-site", "no-cors", "script"), false},
		"an old browser's fetch": {[]string{"Origin", "http://example.test"}, false},
	} {
		if code, body := get(t, url, test.headers...); (code == http.StatusOK) != test.served || strings.Contains(body, "node1") != test.served {
			t.Errorf("%s gets %d", name, code)
		}
	}
	response, err := http.Post(url, "", nil)
	testenv.Must(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusMethodNotAllowed {
		t.Errorf("a POST gets %s", response.Status)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	for says, options := range map[string]Options{
		"ssh -L":          {Listen: "0.0.0.0:0"},
		"and a port":      {Listen: "5080"},
		`no user "no on"`: {Listen: "127.0.0.1:0", AllowUsers: []string{"no on"}},
	} {
		if _, err := Listen(&cluster.Cluster{}, options); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%+v gives %v", options, err)
		}
	}
}

func TestEveryLinkLeadsSomewhereAndTextStaysText(t *testing.T) {
	t.Parallel()
	const odd = `<b id='odd'>"&amp;/?#% $(x)`
	state := smallCluster()
	state.Hosts[1].Name = "node" + odd
	for i := range state.Services {
		state.Services[i].Members[1].Host = state.Hosts[1].Name
	}
	addSet(&state, "set"+odd, 1, "fast", gib, 100)
	state.Services[3].Members[0].Reason, state.Events[0].Message = odd, odd
	state.Hosts[0].Volumes = append(state.Hosts[0].Volumes, &fleet.Volume{Name: "..", Profile: odd, Size: gib, Problem: odd})
	state.Hosts[1].Volumes = append(state.Hosts[1].Volumes, &fleet.Volume{Name: "media", Profile: "bulk", Size: gib})
	state.Hosts[1].Jobs = []node.Job{{ID: "1", Kind: odd, Volumes: []string{odd}, Message: odd, Move: &node.MoveState{To: "node3", Phase: node.MoveCopying}}}
	base, _ := serve(t, fleet.Start(t, state))
	await(t, base+"/problems", "..: "+odd, `stowage volume resize 'data-set<b id='\''odd'\''>"&amp;/?#% $(x)-0' 1536MiB`)

	await(t, base, "to node3 copying")
	queue := []string{"/", "/volumes/media", "/trash", "/search?q=" + url.QueryEscape(odd)}
	for i := 0; i < len(queue); i++ {
		code, body := get(t, base+queue[i])
		if code != http.StatusOK || strings.Contains(body, "<b id=") || strings.Contains(body, "hunter2") {
			t.Errorf("%s gives %d:\n%s", queue[i], code, body)
		}
		for _, link := range links.FindAllStringSubmatch(body, -1) {
			switch target, _, _ := strings.Cut(html.UnescapeString(link[1]), "#"); {
			case target == "" || target[0] == '?':
			case !strings.HasPrefix(target, "/") || strings.HasPrefix(target, "//"):
				t.Errorf("%s names %s, which is elsewhere", queue[i], target)
			case !slices.Contains(queue, target):
				queue = append(queue, target)
			}
		}
	}
	for _, path := range []string{"/volume?host=node1&id=id-..", "/hosts/" + url.PathEscape("node"+odd), "/sets/" + url.PathEscape("set"+odd)} {
		if !slices.Contains(queue, path) {
			t.Errorf("nothing links to %s", path)
		}
	}
	if code, body := get(t, base+"/volumes/"+url.PathEscape(odd)); code != http.StatusNotFound || strings.Contains(body, "<b id=") {
		t.Errorf("an unknown volume gives %d:\n%s", code, body)
	}
}

func TestAHostThatIsAwayKeepsItsVolumesInSight(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, smallCluster())
	url, _ := serve(t, f)
	await(t, url+"/volumes/data-kafka-1", "61%")
	await(t, url+"/volumes/data-kafka-2", "47%")

	f.Change(func(s *fleet.State) { s.Hosts[1].ServeDown, s.Hosts[2].Disconnected = true, true })
	await(t, url+"/hosts/node2", "not ready", "sudo systemctl start stowage", "data-kafka-1 node2 bulk out of reach")
	await(t, url+"/hosts/node3", "the agent is not connected to the master")
	f.Change(func(s *fleet.State) { s.Hosts[2].Unreachable = true })
	await(t, url, "node3 is unreachable", "Hosts ready 1 of 3")
	await(t, url+"/volumes/data-kafka-2", "out of reach", "Its host does not say")

	// One host comes back without a volume, and the other is marked as gone.
	f.Change(func(s *fleet.State) {
		s.Hosts[1].ServeDown, s.Hosts[1].Volumes, s.Hosts = false, s.Hosts[1].Volumes[:2], s.Hosts[:2]
	})
	await(t, url+"/volumes/data-kafka-1", "There is no such volume")
	await(t, url, "No problem", "Hosts ready 2 of 2")
}

func TestRequestsCostTheMasterNothing(t *testing.T) {
	t.Parallel()
	f, began := fleet.Start(t, smallCluster()), time.Now()
	url, _ := serve(t, f)
	for range 200 {
		get(t, url+"/jobs")
	}
	// A slow machine only raises the limit, since rounds go by the clock.
	const callsInARound = 6
	if calls, rounds := f.MasterCalls.Load(), 2+int64(time.Since(began).Seconds()); calls > callsInARound*rounds {
		t.Errorf("the master had %d calls in at most %d rounds", calls, rounds)
	}
}

func TestEmptyPagesSayWhatToType(t *testing.T) {
	t.Parallel()
	f := fleet.Start(t, fleet.State{MasterDown: true})
	url, _ := serve(t, f)
	await(t, url, "The master has not answered", "the master is down")
	f.Change(func(s *fleet.State) { s.MasterDown = false })
	await(t, url, "no host has a provider", "stowage init", "stowage apply -f", "stowage volume create")
	await(t, url+"/jobs", "stowage snapshot create")
}

func TestAListIsSearchedSortedAndCutIntoPages(t *testing.T) {
	var volumes []*volume
	for i, v := range largeCluster().Hosts[0].Volumes {
		volumes = append(volumes, &volume{Volume: cluster.Volume{Name: v.Name, Size: int64(i)}})
	}
	volumes = append(volumes, &volume{Volume: cluster.Volume{Name: "volume-9", Host: "Far", Size: 1000}})
	for query, want := range map[string]struct {
		first, next string
		rows        int
	}{
		"":                   {"data-set0-0", "?page=2", 100},
		"page=2":             {"volume-3450", "", 1},
		"page=99999":         {"volume-3450", "", 1},
		"page=-1&sort=wrong": {"data-set0-0", "?page=2&sort=wrong", 100},
		"sort=size":          {"volume-9", "?page=2&sort=size", 100},
		"q=vol&sort=-name":   {"volume-3450", "", 71},
		"q=+fAR+volume":      {"volume-9", "", 1},
	} {
		values, _ := url.ParseQuery(query)
		l := volumeTable.list(volumes, values, "name")
		if len(l.Rows) != want.rows || l.Rows[0].Name != want.first || l.Next != want.next {
			t.Errorf("%q gives %d rows from %s, and then %q", query, len(l.Rows), l.Rows[0].Name, l.Next)
		}
	}
	if l := volumeTable.list(volumes, url.Values{"q": {"nothing"}}, "name"); len(l.Rows) > 0 || l.Total != len(volumes) {
		t.Errorf("a search without a match gives %+v", l)
	}
}
