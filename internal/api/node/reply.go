package node

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
		return Refusal(http.StatusRequestEntityTooLarge, "the request is larger than the limit of %d MiB",
			maxRequestBytes>>20)
	}
	if err != nil {
		return Refusal(http.StatusBadRequest, "the request is not the JSON that this route takes: %w", err)
	}
	return nil
}

// Answer serves a function's reply as JSON, or its error through WriteError.
func Answer[Reply any](handle func(*http.Request) (Reply, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if reply, err := handle(r); err != nil {
			WriteError(w, err)
		} else {
			WriteJSON(w, reply)
		}
	}
}

// Command is Answer for a request whose body is JSON.
func Command[Request, Reply any](handle func(context.Context, Request) (Reply, error)) http.HandlerFunc {
	return Answer(func(r *http.Request) (none Reply, _ error) {
		var request Request
		if err := ReadJSON(r, &request); err != nil {
			return none, err
		}
		return handle(r.Context(), request)
	})
}

// WriteCopy answers with all that write produces, or with its error. It lets write finish
// first, so that a slow reader does not hold up whatever is being copied.
func WriteCopy(w http.ResponseWriter, write func(io.Writer) error) {
	var copied bytes.Buffer
	if err := write(&copied); err != nil {
		WriteError(w, err)
		return
	}
	_, _ = copied.WriteTo(w) // The reader notices a copy that is cut short.
}
