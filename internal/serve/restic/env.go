package restic

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/base/document"
)

// shortestSecret keeps a value such as "1" from being cut out of every message.
const shortestSecret = 4

// assignment takes a value in either kind of quotes or in none. As in a shell, a comment may follow after a space.
var assignment = regexp.MustCompile(
	`^(?:export\s+)?([A-Za-z_]\w*)\s*=\s*(?:"([^"\x00]*)"|'([^'\x00]*)'|([^"'\x00][^\x00]*?)??)(?:\s+#.*)?$`)

// inherited is the little that restic, ssh and rclone need of the daemon's own environment.
func inherited() (env []string) {
	for _, name := range []string{
		"PATH", "HOME", "USER", "TZ", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR",
		"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
	} {
		if value, set := os.LookupEnv(name); set {
			env = append(env, name+"="+value)
		}
	}
	return env
}

func readText(field, path string) (string, error) {
	// Opening a pipe would wait for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("the policy's %s, %s, is not a regular file", field, path)
	}
	data, err := document.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the policy's %s on this host: %w", field, err)
	}
	return document.Text(path, data)
}

func checkPassword(path string) error {
	text, err := readText("passwordFile", path)
	if err == nil && strings.TrimSpace(text) == "" {
		return fmt.Errorf("the policy's passwordFile, %s, is empty", path)
	}
	return err
}

// readEnvFile expands nothing, so that a key may hold any character. Its errors quote no line.
func readEnvFile(path string) (variables []string, _ error) {
	if path == "" {
		return nil, nil
	}
	text, err := readText("envFile", path)
	if err != nil {
		return nil, err
	}
	for n, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		parts := assignment.FindStringSubmatch(line)
		if parts == nil {
			return nil, fmt.Errorf("%s:%d: the line is not NAME=VALUE, or its quotes do not match", path, n+1)
		}
		name, value := parts[1], cmp.Or(parts[2:]...)
		if strings.HasPrefix(name, "RESTIC_PASSWORD") || strings.HasPrefix(name, "RESTIC_REPOSITORY") {
			return nil, fmt.Errorf("%s:%d: %s is set by the policy: take it out of the file", path, n+1, name)
		}
		variables = append(variables, name+"="+value)
	}
	return variables, nil
}

// hiding replaces each value with its name. The longest go first, since one may begin with another.
func hiding(variables []string) *strings.Replacer {
	var pairs [][]string
	for _, variable := range variables {
		if name, value, _ := strings.Cut(variable, "="); len(value) >= shortestSecret {
			pairs = append(pairs, []string{value, "$" + name})
		}
	}
	slices.SortFunc(pairs, func(a, b []string) int { return cmp.Compare(len(b[0]), len(a[0])) })
	return strings.NewReplacer(slices.Concat(pairs...)...)
}
