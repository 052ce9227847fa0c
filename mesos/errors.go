package mesos

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// StatusError is an answer other than 2xx.
type StatusError struct {
	URL  string
	Code int
	Body string
}

func (e *StatusError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("%s answered %d %s: %s", e.URL, e.Code, http.StatusText(e.Code), e.Body), ": ")
}

// StatusOf returns the code of the StatusError in err's chain, or 0.
func StatusOf(err error) int {
	if refusal, ok := errors.AsType[*StatusError](err); ok {
		return refusal.Code
	}
	return 0
}

// ConnectionError is a call that got no answer. It may have arrived all the same.
type ConnectionError struct{ error }

func (e *ConnectionError) Unwrap() error { return e.error }

// Transient reports whether a call to a master that has answered before may succeed if it is repeated.
func Transient(err error) bool {
	switch StatusOf(err) {
	case http.StatusNotFound, // It is starting, and has not set up its routes.
		http.StatusTemporaryRedirect,   // It is no longer the leader.
		http.StatusInternalServerError, // It shares one reply among equal reads, and discards it if one of the clients goes.
		http.StatusServiceUnavailable,  // It is recovering, or there is no leader.
		http.StatusBadGateway, http.StatusGatewayTimeout:
		return true
	}
	_, unanswered := errors.AsType[*ConnectionError](err)
	return unanswered
}
