package extension

import (
	"fmt"
	"slices"
	"sync"
)

// Cloud holds the pretend external resources of any number of controllers, by the namespace and name of
// their objects. It refuses nothing: it records what was done, and the tests judge that.
type Cloud struct {
	mu      sync.Mutex // guards the rest
	owners  map[string]string
	history map[string][]string
}

// NewCloud returns an empty one.
func NewCloud() *Cloud {
	return &Cloud{owners: map[string]string{}, history: map[string][]string{}}
}

// History lists what has happened to one resource.
func (c *Cloud) History(id string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.history[id])
}

// record notes that a controller now owns a resource, or no longer does. A repeat changes nothing.
func (c *Cloud) record(id, controller, action string, owns bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	event, owner := action+" by "+controller, c.owners[id]
	if owner != "" && owner != controller {
		event += fmt.Sprintf(" while %s owns it", owner)
	}
	if history := c.history[id]; len(history) == 0 || history[len(history)-1] != event {
		c.history[id] = append(history, event)
	}
	c.owners[id] = ""
	if owns {
		c.owners[id] = controller
	}
}

func (c *Cloud) isOwnedBy(id, controller string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.owners[id] == controller
}
