package stdio

import (
	"bytes"
	"testing"
)

func FuzzMarkedWriter(f *testing.F) {
	end := mark("TAG", "end")
	for _, seed := range []string{"", "text\n", "\xff", "\xff\xff\xffTAG", "\xffTAG en\xffTAG round"} {
		for _, piece := range []uint8{0, 1, 4, 200} {
			f.Add([]byte(seed), piece)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, piece uint8) {
		if bytes.Contains(data, end) {
			t.Skip("the tag is random, so data does not hold it")
		}
		const after = "the next announcement"
		var got bytes.Buffer
		w := markedWriter{to: &got, mark: end}
		stream := bytes.Join([][]byte{data, end, []byte(after)}, nil)
		for !w.done && len(stream) > 0 {
			used, err := w.take(stream[:min(int(piece)+1, len(stream))])
			if err != nil {
				t.Fatal(err)
			}
			stream = stream[used:]
		}
		if !bytes.Equal(got.Bytes(), data) || string(stream) != after {
			t.Fatalf("of %q it passed %q on, and left %q", data, &got, stream)
		}
	})
}

func TestTextIsNotHeldBack(t *testing.T) {
	var got bytes.Buffer
	w := markedWriter{to: &got, mark: mark("TAG", "end")}
	if _, err := w.Write([]byte("Password for TAG: ")); err != nil || got.String() != "Password for TAG: " {
		t.Fatalf("passed on %q: %v", &got, err)
	}
}
