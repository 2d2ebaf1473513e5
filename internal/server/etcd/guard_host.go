package etcd

import (
	"context"
	"fmt"
	"time"
)

// contactWait is how long a request waits for the end of a break in the contact with the cluster.
const contactWait = 5 * time.Second

// AwaitHost is like Loss, but also fails unless History has just seen that the cluster was not restored. It waits a little for that.
func (g *Guard) AwaitHost(ctx context.Context) error {
	if err := g.Loss(); err != nil || g.Contact == nil || g.Contact.IsCurrent() {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, contactWait)
	defer cancel()
	waitErr := g.Contact.Await(ctx)
	if err := g.Loss(); err != nil || waitErr == nil {
		return err
	}
	return g.noContact()
}

func (g *Guard) noContact() error {
	return fmt.Errorf("this replica has not read ConfigMap %s/%s recently, so it cannot tell whether the cluster's etcd was restored; try again", g.Namespace, RecordName)
}

func (g *Guard) hostFault() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.fault
}

func (g *Guard) setHostFault(fault error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.fault = fault
}

func (g *Guard) noteHostChecked() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.isHostChecked = true
}
