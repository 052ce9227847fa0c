package access

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/golang-jwt/jwt/v5"

	"github.com/stowage/stowage/internal/base/document"
)

type credential struct {
	Principal string `json:"principal"`
	Secret    string `json:"secret"`
}

// twoWords is Mesos' plain form. A first word with the punctuation of some other format is no principal.
var twoWords = regexp.MustCompile(`^([^\s"'=,#<\[{]*[^\s"'=,#<\[{:])[ \t]+([^\s=]\S*)$`)

func readCredential(path string) (credential, error) {
	text, err := readText(strings.TrimPrefix(path, "file://"))
	if err != nil {
		return credential{}, fmt.Errorf("cannot read the credential: %w", err)
	}
	return parseCredential(path, text)
}

// parseCredential never quotes the file in an error.
func parseCredential(name, text string) (credential, error) {
	const forms = `write {"principal": "NAME", "secret": "SECRET"}, or the two on one line`
	var file struct {
		credential
		Credentials []credential `json:"credentials"`
	}
	if words := twoWords.FindStringSubmatch(strings.TrimSpace(text)); words != nil {
		file.credential = credential{Principal: words[1], Secret: words[2]}
	} else {
		doc, err := document.ParseOne(name, []byte(text))
		if err == nil {
			err = doc.DecodeStrict(&file)
		}
		if place, ok := errors.AsType[*document.Error](err); ok {
			return credential{}, fmt.Errorf("%s: this is not a credential: %s", place.Place(), forms)
		}
	}
	if len(file.Credentials) > 0 && file.credential != (credential{}) {
		return credential{}, fmt.Errorf("%s has a list of credentials and one beside it: keep just the one to use", name)
	}
	if len(file.Credentials) > 1 {
		return credential{}, fmt.Errorf("%s holds %d credentials: give a file with just the one to use",
			name, len(file.Credentials))
	}
	if len(file.Credentials) == 1 {
		file.credential = file.Credentials[0]
	}
	if file.Principal == "" || file.Secret == "" {
		return credential{}, fmt.Errorf("%s lacks a principal or a secret: %s", name, forms)
	}
	if strings.Contains(file.Principal, ":") {
		return credential{}, fmt.Errorf("%s: HTTP authentication cannot carry a principal with a colon", name)
	}
	return file.credential, nil
}

func basicHeader(path string) (string, error) {
	c, err := readCredential(path)
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(c.Principal+":"+c.Secret)), err
}

// ReadToken reads a file that holds one bearer token.
func ReadToken(path string) (string, error) {
	text, err := readText(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the token: %w", err)
	}
	token := strings.TrimSpace(text)
	if token == "" || strings.ContainsFunc(token, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return "", fmt.Errorf("%s must hold a token and nothing else: one word of ASCII", path)
	}
	return token, nil
}

func bearerHeader(path string) (string, error) {
	token, err := ReadToken(path)
	return "Bearer " + token, err
}

func containerHeader(keyFile, prefix string) (string, error) {
	// The agent takes every byte of the file as the key, a final newline too.
	key, err := document.ReadFile(strings.TrimPrefix(keyFile, "file://"))
	if err != nil {
		return "", fmt.Errorf("cannot read the JWT key: %w", err)
	}
	if len(key) == 0 {
		return "", fmt.Errorf("the JWT key %s is empty", keyFile)
	}
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"cid_prefix": prefix}).SignedString(key)
	return "Bearer " + token, err
}
