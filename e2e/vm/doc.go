// Package vm has the end-to-end tests that need a whole machine. Run them with make test-vm.
package vm
