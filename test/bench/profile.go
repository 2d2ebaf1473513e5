package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"copse.dev/copse/test/cluster"
)

// profile repeats some work while a replica and kube-apiserver are profiled.
func (h *host) profile(ctx context.Context, folder, work string, run side) error {
	config, err := h.Direct(ctx, 0)
	if err != nil {
		return err
	}
	taking, stop := context.WithCancel(ctx)
	defer stop()
	var group errgroup.Group
	group.Go(func() (err error) {
		for taking.Err() == nil && err == nil {
			_, err = run(ctx)
		}
		return err
	})
	name := filepath.Join(folder, regexp.MustCompile(`\W+`).ReplaceAllString(strings.ToLower(work), "-"))
	group.Go(func() error {
		defer stop()
		var both errgroup.Group
		both.Go(func() error { return saveProfile(ctx, newUser(config), name+".pprof") })
		both.Go(func() error { return saveProfile(ctx, h.admin, name+".kube-apiserver.pprof") })
		return both.Wait()
	})
	return group.Wait()
}

func saveProfile(ctx context.Context, of user, path string) error {
	profile, err := of.kube.Discovery().RESTClient().Get().AbsPath("/debug/pprof/profile").Param("seconds", "8").DoRaw(ctx)
	if err != nil {
		return fmt.Errorf("taking a profile: %w", err)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, profile, 0o644)
}

// copseProcesses are the replicas and what they need.
func (h *host) copseProcesses() (names []string) {
	for i := range h.Replicas {
		names = append(names, cluster.Replica(i))
	}
	if h.Replicas > 1 {
		names = append(names, cluster.CopseEtcd, cluster.Proxy)
	}
	return names
}

// logCPU logs what one round of a side costs each process.
func (h *host) logCPU(ctx context.Context, name string, run side) error {
	processes := slices.Concat(kubernetesProcesses, h.copseProcesses())
	before, err := h.cpuSeconds(processes)
	if err != nil {
		return err
	}
	if _, err := run(ctx); err != nil {
		return err
	}
	after, err := h.cpuSeconds(processes)
	var parts []string
	for i := range after {
		parts = append(parts, fmt.Sprintf("%s %.2f", processes[i], after[i]-before[i]))
	}
	log.Printf("  CPU seconds of one round, with its clean-up. %s: %s", name, strings.Join(parts, ", "))
	return err
}
