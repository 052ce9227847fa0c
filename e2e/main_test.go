// Package e2e tests the stowage program from outside: against stowage standalone,
// or against a Mesos master and agents when MESOS_PREFIX names an installation.
package e2e

import (
	"testing"

	"github.com/stowage/stowage/internal/testkit/testcluster"
)

func TestMain(m *testing.M) { testcluster.Main(m) }
