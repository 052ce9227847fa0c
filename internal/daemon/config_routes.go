package daemon

import "net/http"

func (d *daemon) configRoutes(*http.ServeMux) {}
