package checkpoint

import (
	"bytes"
	"fmt"
	"io"
	"os"
)

// CopyInUse writes a store as it was at one moment, while another process has it open. It checks nothing.
func CopyInUse(path string, w io.Writer) error {
	// Every commit changes the file's header, so two equal readings had no commit end between them.
	const readings = 100
	var last []byte
	for i := range readings {
		next, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if i > 0 && bytes.Equal(last, next) {
			_, err := w.Write(next)
			return err
		}
		last = next
	}
	return fmt.Errorf("store %s: it changed during each of %d readings", path, readings)
}
