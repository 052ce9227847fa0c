package spec

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestABadBackupPolicyNamesItsField(t *testing.T) {
	for field, spoilers := range map[string][]func(*BackupPolicy){
		"volumes[0]": {func(p *BackupPolicy) { p.Volumes[0] = "data-[" }, func(p *BackupPolicy) { p.Volumes[0] = "a, b" }},
		"repository": {
			func(p *BackupPolicy) { p.Repository = "backups" },
			func(p *BackupPolicy) { p.Repository = "https://host/bucket" },
			func(p *BackupPolicy) { p.Repository = "rest:https://me:hush@host/" },
		},
		"passwordFile": {func(p *BackupPolicy) { p.PasswordFile = "hush" }},
		"schedule": {
			func(p *BackupPolicy) { p.Schedule = "0 3 * *" },
			func(p *BackupPolicy) { p.Schedule = "0 3 30 2 *" },
			func(p *BackupPolicy) { p.Schedule = "TZ=UTC" },
		},
		"keep": {func(p *BackupPolicy) { p.Keep.Daily = -1 }},
	} {
		for _, spoil := range spoilers {
			p := BackupPolicy{Name: "p", Volumes: []string{"data-*"}, Repository: "s3:host/bucket", PasswordFile: "/p", Schedule: "@daily"}
			if err := p.Validate(); err != nil {
				t.Fatal(err)
			}
			spoil(&p)
			if err := p.Validate(); err == nil || !strings.HasPrefix(err.Error(), field) || strings.Contains(err.Error(), "hush") {
				t.Errorf("%+v gave %v", p, err)
			}
		}
	}
}

func TestKeepCountsPeriodsThatHaveABackup(t *testing.T) {
	var times []time.Time
	// 14 January 2030 is a Monday.
	for _, text := range []string{"01-15 09", "01-15 03", "01-14 03", "01-10 03", "01-09 03", "01-02 03"} {
		at, err := time.Parse("2006-01-02 15", "2030-"+text)
		if err != nil {
			t.Fatal(err)
		}
		times = append(times, at)
	}
	for keep, want := range map[Keep][]bool{
		{}:                   {true, true, true, true, true, true},
		{Last: 2}:            {true, true, false, false, false, false},
		{Daily: 3}:           {true, false, true, true, false, false},
		{Last: 2, Weekly: 3}: {true, true, false, true, false, true},
		{Yearly: 5}:          {true, false, false, false, false, false},
	} {
		if got := keep.Kept(times); !slices.Equal(got, want) {
			t.Errorf("%+v keeps %v", keep, got)
		}
	}
}
