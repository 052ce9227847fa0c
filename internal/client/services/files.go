package services

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/spec"
)

// Decode is spec.Decode, and also reads the files that the spec names, from beside the document's own.
func Decode(doc *document.Document) (spec.Service, error) {
	service, err := spec.Decode(doc)
	if err != nil {
		return service, err
	}
	err = service.LoadFiles(func(name string) ([]byte, bool, error) {
		return readFile(filepath.Join(filepath.Dir(doc.Name()), name))
	})
	if fault, ok := errors.AsType[*spec.Fault](err); ok {
		err = doc.Errorf(fault.Field, "%s", fault.Cause)
	}
	return service, err
}

// readFile stops just past the limit, which the spec then refuses.
func readFile(name string) (data []byte, executable bool, _ error) {
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, false, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, false, err
	}
	if !info.Mode().IsRegular() {
		return nil, false, fmt.Errorf("%s is not a regular file: name each file by itself", name)
	}
	data, err = io.ReadAll(io.LimitReader(file, spec.MaxFileBytes+1))
	return data, info.Mode()&0o100 != 0, err
}
