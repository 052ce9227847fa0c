package nfs

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"time"

	"github.com/stowage/stowage/internal/base/backoff"
)

// Numbers from RFC 5531 (RPC) and RFC 7530 (NFS 4).
const (
	rpcVersion     = 2
	rpcReply       = 1
	authSys        = 1
	lastFragment   = 1 << 31
	nfsProgram     = 100003
	nfsVersion     = 4
	procCompound   = 1
	opGetHandle    = 10
	opPutRoot      = 24
	nobody         = 65534
	maxReplyLength = 64 << 10
	probeLimit     = 5 * time.Second
)

// Probe returns nil if the server at address answers a request for the handle of its root.
// It waits a few seconds for one that is starting, so that checks can be rare and a start is still seen at once.
func Probe(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, "tcp", address)
	for err != nil {
		if backoff.Sleep(ctx, 50*time.Millisecond) != nil {
			return err
		}
		conn, err = dialer.DialContext(ctx, "tcp", address)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := compound(conn, 0, 2, words(opPutRoot, opGetHandle)); err != nil {
		return fmt.Errorf("asking the NFS server at %s: %w", address, err)
	}
	return nil
}

// statusError is an NFS status other than success.
type statusError uint32

func (e statusError) Error() string { return fmt.Sprintf("NFS error %d", uint32(e)) }

func words(values ...uint32) []byte {
	var encoded []byte
	for _, value := range values {
		encoded = binary.BigEndian.AppendUint32(encoded, value)
	}
	return encoded
}

// compound sends encoded operations, and returns their encoded results. Only minor version 0 takes them without a session.
func compound(conn io.ReadWriter, minor, count uint32, operations []byte) ([]byte, error) {
	// A server answers a repeated ID from its cache.
	id := rand.Uint32()
	call := words(id, 0, rpcVersion, nfsProgram, nfsVersion, procCompound)
	call = append(
		call,
		words(authSys, 20, 0, 0, nobody, nobody, 0)...) // a stamp, no machine name, a user, a group and no others
	call = append(call, words(0, 0)...)            // no verifier
	call = append(call, words(0, minor, count)...) // no tag
	call = append(call, operations...)
	if _, err := conn.Write(append(words(lastFragment|uint32(len(call))), call...)); err != nil {
		return nil, err
	}
	return readReply(conn, id)
}

func readReply(r io.Reader, id uint32) ([]byte, error) {
	var head struct{ Mark, ID, Type, Denied, VerifierType, VerifierLength, Failed, Status, TagLength, Count uint32 }
	if err := binary.Read(r, binary.BigEndian, &head); err != nil {
		return nil, err
	}
	rest := int(head.Mark&^lastFragment) + 4 - binary.Size(head)
	switch {
	case head.ID != id || head.Type != rpcReply || head.VerifierLength+head.TagLength != 0 || rest < 0 || rest > maxReplyLength:
		return nil, errors.New("the answer is not NFS")
	case head.Denied != 0 || head.Failed != 0:
		return nil, errors.New("the request was rejected")
	}
	results := make([]byte, rest)
	if _, err := io.ReadFull(r, results); err != nil {
		return nil, err
	}
	if head.Status != 0 {
		return nil, statusError(head.Status)
	}
	return results, nil
}
