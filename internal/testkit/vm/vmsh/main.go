// Command vmsh runs a script in the VM of a test that is running or held: vmsh DIR SCRIPT
package main

import (
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/stowage/stowage/internal/testkit/vm/wire"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: vmsh DIR SCRIPT")
	}
	agent, err := wire.Dial(filepath.Join(os.Args[1], wire.ShellPort), time.Minute)
	if err != nil {
		log.Fatal(err)
	}
	var result wire.Result
	if err := agent.Call("Guest.Run", os.Args[2], &result); err != nil {
		log.Fatal(err)
	}
	_, _ = os.Stdout.Write(result.Stdout)
	_, _ = os.Stderr.Write(result.Stderr)
	os.Exit(result.Status)
}
