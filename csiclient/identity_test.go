package csiclient

import (
	"testing"

	"google.golang.org/grpc/codes"
)

const (
	bothPromises = `name: "fake" manifest {key: "stowage.io/keeps-identity" value: "true"} manifest {key: "stowage.io/delete-erases" value: "true"}`
	modifyCall   = ` capabilities {rpc {type: MODIFY_VOLUME}}`
	getCall      = ` capabilities {rpc {type: GET_VOLUME}}`
)

func TestAPromiseNeedsTheManifestAndTheCalls(t *testing.T) {
	for name, test := range map[string]struct {
		info, calls   string
		keeps, erases bool
	}{
		"all":         {bothPromises, allControllerCalls + modifyCall + getCall, true, true},
		"no manifest": {`name: "fake"`, allControllerCalls + modifyCall + getCall, false, false},
		"no get":      {bothPromises, allControllerCalls + modifyCall, false, true},
		"only get":    {bothPromises, getCall, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			p := startPlugin(t, "v1")
			p.on("GetPluginInfo", says(test.info))
			p.on("ControllerGetCapabilities", says(test.calls))
			c := p.client(Options{})
			has, err := c.Capabilities(t.Context())
			if err != nil || has.KeepsIdentity != test.keeps || has.DeleteErases != test.erases {
				t.Fatalf("got %+v (%v)", has, err)
			}
			if !test.keeps {
				wantError(t, c.SetIdentity(t.Context(), "v", []byte("me")), codes.Unimplemented)
				_, err := c.Identity(t.Context(), "v")
				wantError(t, err, codes.Unimplemented)
			}
		})
	}
}

func TestIdentityCalls(t *testing.T) {
	p := startPlugin(t, "v1")
	p.on("GetPluginInfo", says(bothPromises))
	p.on("ControllerGetCapabilities", says(allControllerCalls+modifyCall+getCall))
	c := p.client(Options{})

	must(t, c.SetIdentity(t.Context(), "v", []byte("\xffme")))
	p.expect("ControllerModifyVolume", `volume_id: "v" mutable_parameters {key: "stowage.io/identity" value: "/21l"}`)
	must(t, c.SetIdentity(t.Context(), "v", nil))
	p.expect("ControllerModifyVolume", `volume_id: "v" mutable_parameters {key: "stowage.io/identity" value: ""}`)
	wantError(t, c.SetIdentity(t.Context(), "v", make([]byte, MaxIdentityBytes+1)), codes.InvalidArgument,
		"the limit is 1400")

	for name, test := range map[string]struct {
		answer answer
		want   string
		code   codes.Code
	}{
		"set":          {says(`volume {volume_id: "v" volume_context {key: "stowage.io/identity" value: "/21l"}}`), "\xffme", codes.OK},
		"none":         {says(`volume {volume_id: "v"}`), "", codes.OK},
		"garbled":      {says(`volume {volume_id: "v" volume_context {key: "stowage.io/identity" value: "!"}}`), "", codes.DataLoss},
		"empty answer": {says(""), "", codes.Internal},
		"unknown":      {fails(codes.NotFound, "no"), "", codes.NotFound},
	} {
		p.on("ControllerGetVolume", test.answer)
		got, err := c.Identity(t.Context(), "v")
		wantError(t, err, test.code)
		if string(got) != test.want || (got == nil) != (test.want == "") {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
