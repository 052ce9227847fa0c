package vm

import (
	"encoding/json"
	"errors"
	"net"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/stowage/stowage/internal/testkit/testenv"
)

// monitor speaks QMP, qemu's control protocol.
type monitor struct {
	conn    net.Conn
	replies *json.Decoder
}

func dialMonitor(socket string) (*monitor, error) {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return nil, err
	}
	q := &monitor{conn, json.NewDecoder(conn)}
	if _, err := q.execute("qmp_capabilities", "{}"); err != nil {
		conn.Close()
		return nil, err
	}
	return q, nil
}

// execute returns the status in the reply, if it has one.
func (q *monitor) execute(command, arguments string) (status string, err error) {
	_ = q.conn.SetDeadline(time.Now().Add(Patience))
	err = json.NewEncoder(q.conn).Encode(struct {
		Execute   string          `json:"execute"`
		Arguments json.RawMessage `json:"arguments"`
	}{command, json.RawMessage(arguments)})
	for err == nil {
		// The greeting and events have neither field.
		var reply struct {
			Return *struct{ Status string }
			Error  *struct{ Desc string }
		}
		switch err = q.replies.Decode(&reply); {
		case reply.Error != nil:
			return "", errors.New(command + ": " + reply.Error.Desc)
		case reply.Return != nil:
			return reply.Return.Status, nil
		}
	}
	return "", err
}

func (m *Machine) tell(command, arguments string) (status string) {
	m.t.Helper()
	status, err := m.monitor.execute(command, arguments)
	testenv.Must(m.t, err)
	return status
}

func (m *Machine) status() string {
	m.t.Helper()
	return m.tell("query-status", "{}")
}

func (m *Machine) json(value any) string {
	m.t.Helper()
	text, err := json.Marshal(value)
	testenv.Must(m.t, err)
	return string(text)
}

// save turns the machine off, and leaves its memory and root disk in a directory.
func (m *Machine) save(dir string) {
	m.t.Helper()
	m.Run("sync")
	// The agent must see the hang-up before it is saved, or it would not greet a copy's client.
	m.agent.Close()
	time.Sleep(3 * time.Second)
	m.tell("migrate-set-parameters", `{"max-bandwidth": 10000000000}`)
	m.tell("migrate", `{"uri": `+m.json("exec:cat >"+Quote(filepath.Join(dir, savedMemory)))+`}`)
	m.Eventually("the memory to be saved", func() bool { return m.tell("query-migrate", "{}") == "completed" })
	_, _ = m.monitor.execute("quit", "{}") // It may end before it answers.
	<-m.off
	onHost(m.t, exec.Command("mv", m.path(rootDisk), dir))
	m.saved = true
}
