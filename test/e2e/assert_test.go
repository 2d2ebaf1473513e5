package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"

	"copse.dev/copse/internal/core/conditions"
)

// patience only bounds a failing test. It is longer than a reservation lives.
const patience = 90 * time.Second

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// succeeds takes the results of a client call: succeeds(client.Get(...))(t).
func succeeds[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func errorOf[T any](_ T, err error) error { return err }

func eventually(t *testing.T, condition func() error) {
	t.Helper()
	var last error
	if wait.PollUntilContextTimeout(t.Context(), 50*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		last = condition()
		return last == nil, nil
	}) != nil {
		t.Fatalf("never came true: %v", last)
	}
}

func equal[T any](got, want T) error {
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("(-want +got):\n%s", diff)
	}
	return nil
}

func contains(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("want %q in:\n%s", part, text)
		}
	}
	return nil
}

// failsWith checks the kind of an API error, and its words.
func failsWith(err error, isKind func(error) bool, parts ...string) error {
	if err == nil {
		return errors.New("want an error, got none")
	}
	if !isKind(err) {
		return fmt.Errorf("wrong kind of error: %w", err)
	}
	return contains(err.Error(), parts...)
}

// hasVerdict checks which condition is true, for the current generation, and why.
func hasVerdict(object conditions.Object, condition, reason string, messageParts ...string) error {
	status := object.GetProgress()
	found := meta.FindStatusCondition(status.Conditions, condition)
	if found == nil || found.Status != "True" || found.Reason != reason || status.ObservedGeneration != object.GetGeneration() {
		return fmt.Errorf("want %s (%s) at generation %d, got %+v", condition, reason, object.GetGeneration(), *status)
	}
	return contains(found.Message, messageParts...)
}
