// Command churn puts the local Mesos under a load of disk operations until it gets SIGTERM, and then prints a report.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/stowage/stowage/internal/framework"
	"github.com/stowage/stowage/internal/testkit/load"
)

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	// An emulated machine manages no more than this.
	finish, err := load.Start(context.Background(), load.Options{
		Master: "http://127.0.0.1:5050", Role: framework.DefaultRole, PerSecond: 1, Patience: 4 * time.Minute,
	})
	if err != nil {
		log.Fatal(err)
	}
	<-stop
	report, err := finish()
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(report)
	}
	if err != nil {
		log.Fatal(err)
	}
}
