//go:build linux && kqueuemodel && !portable

package standin

import "github.com/evloop/evloop/internal/kqueue"

// In this build package kqueue is bound to the model.
type (
	// Queue is the poller.
	Queue = kqueue.Queue
	// Event is a descriptor that is ready.
	Event = kqueue.Event
	// Events is a set of directions.
	Events = kqueue.Events
)
