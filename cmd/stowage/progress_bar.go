package main

import (
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/stowage/stowage/internal/client/volumes"
)

// progressBar takes the place of the progress line, until anything else is printed.
type progressBar struct {
	screen *mpb.Progress
	bar    *mpb.Bar
}

// jobProgress draws how far a job has come, on a terminal.
func (p *printer) jobProgress(job volumes.Job) {
	if !isTerminal(p.stderr) {
		return
	}
	p.mu.Lock()
	drawn := p.bar
	p.mu.Unlock()
	if drawn == nil {
		p.endProgress()
		drawn = &progressBar{screen: mpb.New(mpb.WithOutput(p.stderr), mpb.WithWidth(40))}
		drawn.bar = drawn.screen.AddBar(0,
			mpb.PrependDecorators(decor.Name(oneLine(string(job.Kind)+" "+job.ShortID()))),
			mpb.AppendDecorators(decor.CountersKibiByte("% .1f of % .1f"), decor.Percentage(decor.WCSyncSpace)))
	}
	drawn.bar.SetTotal(job.TotalBytes, false)
	drawn.bar.SetCurrent(job.DoneBytes)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bar = drawn
}

func (b *progressBar) erase() {
	b.bar.Abort(true)
	b.screen.Wait()
}
