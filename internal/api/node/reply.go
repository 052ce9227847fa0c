package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

const (
	jsonType        = "application/json"
	maxRequestBytes = 16 << 20
)

// Refusal is an error that WriteError answers with the status code.
func Refusal(code int, format string, args ...any) error {
	return &StatusError{Code: code, Message: fmt.Errorf(format, args...).Error()}
}

// WriteJSON answers 200 with a value.
func WriteJSON(w http.ResponseWriter, value any) { write(w, http.StatusOK, value) }

// WriteError answers {"error": "..."}, with the code of a *StatusError, or else 500.
func WriteError(w http.ResponseWriter, err error) {
	code := http.StatusInternalServerError
	if refusal, ok := errors.AsType[*StatusError](err); ok {
		code = refusal.Code
	}
	write(w, code, StatusError{Message: err.Error()})
}

func write(w http.ResponseWriter, code int, value any) {
	body, err := json.Marshal(value)
	if err != nil {
		WriteError(w, err)
		return
	}
	w.Header().Set("Content-Type", jsonType)
	w.WriteHeader(code)
	_, _ = w.Write(append(body, '\n'))
}

// ReadJSON reads a request's body. Its error is ready for WriteError.
func ReadJSON(r *http.Request, value any) error {
	err := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxRequestBytes)).Decode(value)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return Refusal(http.StatusRequestEntityTooLarge, "the request is larger than the limit of %d MiB", maxRequestBytes>>20)
	}
	if err != nil {
		return Refusal(http.StatusBadRequest, "the request is not the JSON that this route takes: %w", err)
	}
	return nil
}
