package daemon

import (
	"net/http"

	"github.com/stowage/stowage/internal/admin"
)

type metricsState struct{}

// observers are told what one provider does.
type observers struct {
	call        func(name string) (done func(error))
	termination func()
	operation   func(admin.Operation)
}

func (d *daemon) startMetrics(*http.ServeMux) {}

func (d *daemon) observersFor(string) observers {
	return observers{operation: func(admin.Operation) {}}
}

func (d *daemon) forgetMetrics(string) {}
