package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/stowage/stowage/internal/base/document"
)

// outputFormat is the value of -o.
type outputFormat string

const (
	formatTable outputFormat = "table"
	formatJSON  outputFormat = "json"
	formatYAML  outputFormat = "yaml"
)

func (f *outputFormat) bind(cmd *cobra.Command) {
	*f = formatTable
	cmd.Flags().VarP(f, "output", "o", "table, json or yaml")
	_ = cmd.RegisterFlagCompletionFunc("output",
		cobra.FixedCompletions([]string{"table", "json", "yaml"}, cobra.ShellCompDirectiveNoFileComp))
}

func (f *outputFormat) String() string { return string(*f) }
func (f *outputFormat) Type() string   { return "format" }

func (f *outputFormat) Set(value string) error {
	switch format := outputFormat(strings.ToLower(value)); format {
	case formatTable, formatJSON, formatYAML:
		*f = format
		return nil
	default:
		return errors.New("use table, json or yaml")
	}
}

// printer writes results to stdout, and warnings and progress to stderr.
type printer struct {
	format         outputFormat
	stdout, stderr io.Writer

	mu    sync.Mutex
	doing string
	shown bool
	bar   *progressBar
}

func newPrinter(cmd *cobra.Command, format outputFormat) *printer {
	return &printer{format: format, stdout: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr()}
}

// printList prints a table with a row for each item, or an array. An empty cell shows as a dash.
func printList[T any](p *printer, items []T, header []string, row func(T) []string) error {
	if p.format != formatTable {
		return p.encode(append([]T{}, items...))
	}
	rows := [][]string{header}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	return p.table(rows)
}

// printResult prints a line for people, or the value for scripts.
func (p *printer) printResult(value any, format string, args ...any) error {
	if p.format != formatTable {
		return p.encode(value)
	}
	p.endProgress()
	_, err := fmt.Fprintln(p.stdout, printable(fmt.Sprintf(format, args...)))
	return err
}

func (p *printer) table(rows [][]string) error {
	p.endProgress()
	w := tabwriter.NewWriter(p.stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = oneLine(cell); cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	return w.Flush()
}

// printable keeps a name, or text from a plugin or a device, from steering the terminal.
func printable(text string) string {
	return strings.Map(func(c rune) rune {
		if c != '\n' && (unicode.IsControl(c) || unicode.Is(unicode.Bidi_Control, c)) {
			return ' '
		}
		return c
	}, text)
}

// oneLine is printable for text that must not break a table either.
func oneLine(text string) string { return strings.ReplaceAll(printable(text), "\n", " ") }

func (p *printer) encode(value any) error {
	p.endProgress()
	if p.format == formatYAML {
		text, err := document.YAML(value)
		if err == nil {
			_, err = p.stdout.Write(text)
		}
		return err
	}
	encoder := json.NewEncoder(p.stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func (p *printer) warn(format string, args ...any) {
	p.endProgress()
	fmt.Fprintln(p.stderr, "warning:", printable(fmt.Sprintf(format, args...)))
}

// notice tells of something that a command did on the way, and leaves stdout to its result.
func (p *printer) notice(message string) {
	p.endProgress()
	fmt.Fprintln(p.stderr, printable(message))
}

// progress says what the command is doing, as in "waiting for db-0". A terminal shows it on one line
// that the next replaces, and the error after a timeout quotes it. The empty string ends it.
func (p *printer) progress(doing string) {
	p.endProgress()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.doing = doing
	if file, ok := p.stderr.(*os.File); ok && doing != "" && isTerminal(file) {
		line := []rune(oneLine(doing) + "...")
		if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 1 {
			line = line[:min(len(line), width-1)]
		}
		fmt.Fprint(p.stderr, string(line))
		p.shown = true
	}
}

func (p *printer) lastProgress() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.doing
}

func (p *printer) endProgress() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bar != nil {
		p.bar.erase()
		p.bar = nil
	}
	if p.shown {
		fmt.Fprint(p.stderr, "\r\x1b[K")
		p.shown = false
	}
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// age is the time since t in its largest unit, as in 5m, or "" for the zero time.
func age(t time.Time) string {
	const day = 24 * time.Hour
	switch d := max(time.Since(t), 0); {
	case t.IsZero():
		return ""
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/day)
	}
}
