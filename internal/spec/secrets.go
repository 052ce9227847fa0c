package spec

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/stowage/stowage/internal/base/size"
)

// MaxSecretBytes bounds a secret's value. It fits in a variable.
const MaxSecretBytes = maxTextBytes

// hiddenValue replaces a value that may be a secret. A spec that holds it is refused.
const hiddenValue = "[hidden from a read-only token]"

var secretName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)

// SecretUse gives a set's members one of the role's secrets, as a variable, as a file, or as both.
type SecretUse struct {
	Name string `json:"name"`
	Env  string `json:"env,omitempty"`
	Path string `json:"path,omitempty"`
}

func (u SecretUse) variablePath() string { return variablesDir + "/" + u.Env }

// CheckSecretName refuses what cannot be a secret's name.
func CheckSecretName(name string) error {
	if !secretName.MatchString(name) {
		return fmt.Errorf("%.80q is not a secret's name: use up to 63 letters, digits, dots, hyphens and underscores", name)
	}
	return nil
}

// CheckSecretValue refuses what cannot be a secret's value.
func CheckSecretValue(value []byte) error {
	switch {
	case len(asVariable(value)) == 0:
		return errors.New("the value is empty")
	case len(value) > MaxSecretBytes:
		return fmt.Errorf("the value is longer than the limit of %s", size.Format(MaxSecretBytes))
	}
	return nil
}

// asVariable drops what editors add to a file: a byte order mark, and the ends of the last lines.
func asVariable(value []byte) []byte {
	return bytes.TrimRight(bytes.TrimPrefix(value, []byte("\ufeff")), "\r\n")
}

// Accepts returns an error if the value cannot be given in this way.
func (u SecretUse) Accepts(value []byte) error {
	if u.Env != "" && bytes.IndexByte(value, 0) >= 0 {
		return fmt.Errorf("the variable %s cannot hold the secret %s, which has a NUL byte: "+
			"if it is text, save it as UTF-8, and otherwise give it a path", u.Env, u.Name)
	}
	return nil
}

// Secrets lists the secrets that a service uses.
func (s Service) Secrets() []SecretUse {
	if s.StatefulSet == nil {
		return nil
	}
	return s.StatefulSet.Secrets
}

func (s *StatefulSet) validateSecrets() error {
	if len(s.Secrets) > maxListed {
		return Faultf("secrets", "has more than %d entries", maxListed)
	}
	own := identityVariables(s.Name, s.Name, 0, s.Ports, make([]uint16, len(s.Ports)))
	for i, use := range s.Secrets {
		field := fmt.Sprintf("secrets[%d]", i)
		_, inEnv := s.Env[use.Env]
		_, taken := own[use.Env]
		switch err := CheckSecretName(use.Name); {
		case use.Name == "":
			return Faultf(field, "needs a name")
		case err != nil:
			return Faultf(field+".name", "%v", err)
		case use.Env == "" && use.Path == "":
			return Faultf(field, "needs env or path, as in {name: %s, env: PASSWORD}", use.Name)
		case use.Env == "":
		case !variableName.MatchString(use.Env) || len(use.Env) > 255:
			return Faultf(field+".env", "%.80q is not the name of a variable", use.Env)
		case taken || use.Env == "MESOS_SANDBOX" || strings.HasPrefix(use.Env, "STOWAGE_"):
			return Faultf(field+".env", "%s is set by Stowage or Mesos for each member", use.Env)
		case inEnv || slices.ContainsFunc(s.Secrets[:i], func(earlier SecretUse) bool { return earlier.Env == use.Env }):
			return Faultf(field+".env", "%s is set twice", use.Env)
		}
	}
	return nil
}

// WithoutSecrets returns a copy in which the variables' values and the files' contents are hidden.
func (s Service) WithoutSecrets() Service {
	if s.StatefulSet == nil {
		return s
	}
	set := *s.StatefulSet
	set.Env = make(map[string]string, len(set.Env))
	for name := range s.StatefulSet.Env {
		set.Env[name] = hiddenValue
	}
	set.Files = nil
	for _, file := range s.StatefulSet.Files {
		set.Files = append(set.Files, File{Path: file.Path, Content: hiddenValue, Executable: file.Executable})
	}
	s.StatefulSet = &set
	return s
}
