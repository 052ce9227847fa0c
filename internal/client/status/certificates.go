package status

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/stowage/stowage/internal/api/node"
	"github.com/stowage/stowage/internal/base/document"
	"github.com/stowage/stowage/internal/base/pki"
	"github.com/stowage/stowage/internal/client/cluster"
)

const (
	certificatesCheck = "certificates"
	renewRemedy       = "run stowage host renew where stowage init was run; if you issued the certificate yourself, replace its file"
	rejoinRemedy      = renewRemedy + "; another host whose certificate has expired needs stowage host add and stowage join again"
)

// Expired reports whether a call failed because the server's certificate has expired.
func Expired(err error) bool {
	invalid, ok := errors.AsType[x509.CertificateInvalidError](err)
	return ok && invalid.Reason == x509.Expired && time.Now().After(invalid.Cert.NotAfter)
}

func judgeCertificate(host, subject string, expires time.Time) Finding {
	finding := Finding{Host: host, Check: certificatesCheck, Level: OK}
	date := expires.UTC().Format("2006-01-02 15:04 MST")
	switch {
	case time.Now().After(expires):
		finding.Level, finding.Message, finding.Remedy = Error, subject+" expired on "+date, rejoinRemedy
	case pki.Due(expires):
		finding.Level, finding.Message, finding.Remedy = Warning, subject+" expires on "+date, renewRemedy
		finding.run("sudo", "stowage", "host", "renew")
	default:
		finding.Message = subject + " is valid until " + date
	}
	return finding
}

// examineServer finds nothing in an API without TLS. failure is why the API was not reached, if it was not.
func examineServer(ctx context.Context, host, subject string, api *node.Client, failure error) []Finding {
	if failure == nil {
		var certificate node.Certificate
		if certificate, failure = api.Certificate(ctx); failure == nil {
			return []Finding{judgeCertificate(host, subject, certificate.Expires)}
		}
	}
	if invalid, _ := errors.AsType[x509.CertificateInvalidError](failure); Expired(failure) {
		return []Finding{judgeCertificate(host, subject, invalid.Cert.NotAfter)}
	}
	return nil
}

func examineSchedulersCertificate(ctx context.Context, c *cluster.Cluster) []Finding {
	ctx, cancel := context.WithTimeout(ctx, hostLimit)
	defer cancel()
	scheduler, err := c.Scheduler(ctx)
	return examineServer(ctx, scheduler.Framework.GetFrameworkInfo().GetHostname(), "the scheduler's certificate",
		scheduler.API, err)
}

// ExamineCertificateFiles checks the certificates that this command presents. It skips an empty path.
func ExamineCertificateFiles(paths ...string) (findings []Finding) {
	for _, path := range paths {
		if path == "" {
			continue
		}
		data, _ := document.ReadFile(path) // The command would not have started without it.
		text, _ := document.Text(path, data)
		if certificate, err := pki.Parse([]byte(text)); err == nil {
			findings = append(findings, judgeCertificate("", fmt.Sprint("this command's ", path), certificate.NotAfter))
		}
	}
	return findings
}
