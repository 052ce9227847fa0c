package nfs

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// A Ganesha as its manual sets one up, with every tunable at its default.
const handWrittenConfig = `NFS_CORE_PARAM { NFS_Port = %d; Bind_Addr = 127.0.0.1; Protocols = 4; Enable_NLM = false; Enable_RQUOTA = false; Enable_UDP = false; }
NFSV4 { Graceless = true; RecoveryRoot = "%s"; }
EXPORT { Export_Id = 1; Path = "%s"; Pseudo = "/share/ext4"; Access_Type = RW; Squash = No_Root_Squash; Protocols = 4; FSAL { Name = VFS; } }
`

const (
	opWrite   = 38
	fileBytes = 64 << 20
)

func (r *rig) startByHand() uint16 {
	port, dir := freePort(r.TB), r.TempDir()
	r.must(os.WriteFile(dir+"/conf", fmt.Appendf(nil, handWrittenConfig, port, dir, r.dir("ext4")), 0o600))
	ganesha := exec.CommandContext(r.Context(), "ganesha.nfsd", "-F", "-L", dir+"/log", "-p", dir+"/pid", "-f", dir+"/conf")
	ganesha.Env = append(os.Environ(), "DBUS_SYSTEM_BUS_ADDRESS=unix:path="+dir+"/no-bus")
	r.must(ganesha.Start())
	r.Cleanup(func() { _ = ganesha.Wait() })
	r.must(Probe(r.Context(), fmt.Sprint("127.0.0.1:", port)))
	return port
}

// overwrite sends unstable writes of 1 MiB, as a kernel client would. libnfs 4.0 cannot send more than about 3.8 kB at a time.
func (r *rig) overwrite(port uint16, block []byte) {
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
	r.must(err)
	defer conn.Close()
	handle := r.handleOn(conn, "ext4")
	for offset := uint32(0); offset < fileBytes; offset += uint32(len(block)) {
		// The anonymous state, the offset, and no demand for stable storage.
		_, err := compound(
			conn,
			0,
			2,
			slices.Concat(words(opPutHandle), opaque(handle),
				words(opWrite, 0, 0, 0, 0, 0, offset, 0, uint32(len(block))), block),
		)
		r.must(err)
	}
}

// BenchmarkThroughput writes and reads 64 MiB through Stowage's server and through
// one that is set up by hand, which take turns on one volume. It reports medians.
func BenchmarkThroughput(b *testing.B) {
	r := newRig(b, "ext4")
	file := filepath.Join(r.dir("ext4"), "f")
	r.shell(`head -c "$2" /dev/zero > "$1" && chmod 666 "$1" && sync "$1"`, file, fmt.Sprint(fileBytes))
	r.Settings.GraceSeconds = 90
	r.start()
	ports := [2]uint16{r.Settings.Port, r.startByHand()}
	block := make([]byte, 1<<20)
	rand.Read(block)

	var writes, reads [2][]float64
	timed := func(rates *[]float64, transfer func()) {
		began := time.Now()
		transfer()
		*rates = append(*rates, fileBytes/1e6/time.Since(began).Seconds())
	}
	for round := 0; b.Loop(); round++ {
		for _, i := range []int{round % 2, 1 - round%2} {
			timed(&writes[i], func() { r.overwrite(ports[i], block) })
			timed(&reads[i], func() { r.must(exec.Command("nfs-cat", nfsURL(ports[i], "/share/ext4/f")).Run()) })
		}
	}
	median := func(rates []float64) float64 { return slices.Sorted(slices.Values(rates))[len(rates)/2] }
	for name, rates := range map[string][2][]float64{"write": writes, "read": reads} {
		b.ReportMetric(median(rates[0]), name+"-MB/s")
		b.ReportMetric(median(rates[1]), name+"-MB/s-by-hand")
		b.ReportMetric(median(rates[0])/median(rates[1]), name+"-ratio")
	}
}
