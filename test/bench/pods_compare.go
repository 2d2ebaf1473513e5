package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"copse.dev/copse/test/cluster"
)

// entrant is one way to admit pods, and what it has measured in each round.
type entrant struct {
	ground
	name string
	// own are the processes that it needs beside Kubernetes' own.
	own     []string
	figures []float64
	// cpu has, for each process, the milliseconds of CPU time that a create took in each round.
	cpu map[string][]float64
}

var kubernetesProcesses = []string{"kube-apiserver", "etcd", "kube-controller-manager"}

func (e *entrant) processes() []string { return slices.Concat(kubernetesProcesses, e.own) }

// comparePodCreates keeps the baselines in a second cluster, so that they pay for nothing of Copse's. One cluster rests while the other works.
func comparePodCreates(ctx context.Context, b *bench, withCopse *host) error {
	return onClusterFrom((*cluster.Cluster).UpWithoutCopse, withCopse.Replicas, func(ctx context.Context, b *bench, without *host) error {
		tree, treeErr := withCopse.treeGround(ctx)
		plain, plainErr := without.freeGround(ctx)
		native, nativeErr := without.nativeGround(ctx)
		idle, idleErr := without.idleGround(ctx)
		if err := errors.Join(treeErr, plainErr, nativeErr, idleErr); err != nil {
			return err
		}
		r := race{
			copse:  &entrant{name: "Copse", ground: tree, own: withCopse.copseProcesses()},
			none:   &entrant{name: "No quota", ground: plain},
			native: &entrant{name: "ResourceQuota", ground: native},
			idle:   &entrant{name: "An idle webhook", ground: idle, own: []string{cluster.IdleWebhook}},
		}
		if withCopse.Replicas > 1 {
			return r.compareRoutes(ctx, b)
		}
		if err := r.compareRates(ctx, b, "32 clients", atLeast(1.05), atLeast(0.7)); err != nil {
			return err
		}
		return r.compareLatencies(ctx, b)
	})(ctx, b)
}

// race is Copse and what users could choose instead. The idle webhook shows what the route to Copse costs by itself.
type race struct{ copse, none, native, idle *entrant }

func (r race) all() []*entrant { return []*entrant{r.none, r.native, r.idle, r.copse} }

func (r race) compareRates(ctx context.Context, b *bench, clients string, againstNative, againstNone target) error {
	work := "Pod creates, " + clients
	if err := r.run(ctx, b.rounds, manyAtOnce); err != nil {
		return err
	}
	b.addRounds(work, "a second", r.copse, r.native, againstNative)
	b.addRounds(work, "a second", r.copse, r.none, againstNone)
	b.addRounds("The same under ResourceQuota", "a second", r.native, r.none, unjudged)
	b.addRounds("The same under an idle webhook", "a second", r.idle, r.none, unjudged)
	b.tables = append(b.tables, cpuTable(work, r.all())...)
	if b.profiles == "" {
		return nil
	}
	return r.copse.profile(ctx, b.profiles, work, r.copse.rate)
}

// compareRoutes is for several replicas. kube-apiserver keeps one connection to a Service, so one replica gets all its reviews.
// The proxy spreads them instead, as several kube-apiservers or the flag --enable-aggregator-routing do.
func (r race) compareRoutes(ctx context.Context, b *bench) error {
	r.idle.own = append(r.idle.own, cluster.Proxy)
	if err := r.compareRates(ctx, b, fmt.Sprintf("spread over %d replicas", r.copse.Replicas), unjudged, atLeast(0.55)); err != nil {
		return err
	}
	if err := errors.Join(r.copse.BypassProxy(ctx, cluster.APIService), r.idle.BypassProxy(ctx, cluster.IdleAPIService)); err != nil {
		return err
	}
	return r.compareRates(ctx, b, fmt.Sprintf("all sent to one of %d replicas", r.copse.Replicas), unjudged, atLeast(0.55))
}

func (r race) compareLatencies(ctx context.Context, b *bench) error {
	const work = "Pod creates, one client"
	if err := r.run(ctx, b.rounds, oneAtATime); err != nil {
		return err
	}
	b.addRounds(work, "ms", r.copse, r.native, atMost(0.9))
	b.addRounds(work, "ms", r.copse, r.none, unjudged)
	b.addRounds("The same under an idle webhook", "ms", r.idle, r.none, unjudged)
	b.tables = append(b.tables, cpuTable(work, r.all())...)
	return nil
}

// run takes the entrants in turn, and each round another one first. The first round only warms up.
func (r race) run(ctx context.Context, rounds int, load podLoad) error {
	all := r.all()
	for round := range rounds + 1 {
		for turn := range all {
			e := all[(round+turn)%len(all)]
			if round <= 1 {
				e.figures, e.cpu = nil, map[string][]float64{}
			}
			if err := e.measure(ctx, load); err != nil {
				return fmt.Errorf("%s: %w", e.name, err)
			}
		}
	}
	return nil
}

// measure runs one round. The CPU time lasts until the pods are counted, so work that is put off is in it. The clean-up is not.
func (e *entrant) measure(ctx context.Context, load podLoad) error {
	processes := e.processes()
	before, err := e.cpuSeconds(processes)
	if err != nil {
		return err
	}
	figure, err := load.run(ctx, load.pods, e.createPod)
	if err != nil {
		return err
	}
	if err := e.awaitCount(ctx, load.pods); err != nil {
		return err
	}
	after, err := e.cpuSeconds(processes)
	if err != nil {
		return err
	}
	e.figures = append(e.figures, figure)
	for i, name := range processes {
		e.cpu[name] = append(e.cpu[name], 1000*(after[i]-before[i])/float64(load.pods))
	}
	if err := e.clear(ctx, load.pods); err != nil {
		return err
	}
	return e.awaitIdle(ctx, 2*time.Second, processes...)
}

// addRounds reports one entrant against another, round by round.
func (b *bench) addRounds(work, unit string, e, baseline *entrant, goal target) {
	b.addLine(comparison{work: work, against: baseline.name, unit: unit, target: goal}, e.figures, baseline.figures)
}

// cpuTable gives the median CPU time of a create in each process.
func cpuTable(work string, entrants []*entrant) []string {
	header, rule := "| "+work+": ms of CPU for each |", "|---|"
	var processes []string
	for _, e := range entrants {
		header, rule = header+" "+e.name+" |", rule+"---|"
		processes = append(processes, slices.DeleteFunc(e.processes(), func(name string) bool { return slices.Contains(processes, name) })...)
	}
	lines, totals := []string{"", header, rule}, make([]float64, len(entrants))
	for _, name := range processes {
		line := "| " + name + " |"
		for i, e := range entrants {
			if len(e.cpu[name]) > 0 {
				totals[i] += median(e.cpu[name])
				line += fmt.Sprintf(" %.2f", median(e.cpu[name]))
			}
			line += " |"
		}
		lines = append(lines, line)
	}
	line := "| All |"
	for _, total := range totals {
		line += fmt.Sprintf(" %.2f |", total)
	}
	return append(lines, line)
}
