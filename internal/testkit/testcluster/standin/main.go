// Standin is a CSI plugin, or a provider, that does no work. Benchmarks use
// the first to measure a provider alone, and the second to measure Mesos alone.
package main

import (
	"context"
	"errors"
	"log"
	"os"
)

const capacityBytes = 1 << 40

func main() {
	err := errors.New("usage: standin plugin | standin provider AGENT_URL")
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == "plugin":
		err = servePlugin(os.Getenv("CSI_ENDPOINT"))
	case len(args) == 2 && args[0] == "provider":
		err = runProvider(context.Background(), args[1])
	}
	log.Fatal(err)
}
