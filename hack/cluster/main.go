// Command cluster starts and stops the local cluster in .local. The Makefile runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"

	"copse.dev/copse/test/cluster"
)

func main() {
	replicas := flag.Int("replicas", 1, "how many Copse processes to run")
	flag.Parse()
	if err := run(flag.Arg(0), *replicas); err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

func run(action string, replicas int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	root, err := cluster.Root(ctx)
	if err != nil {
		return err
	}
	local := &cluster.Cluster{
		Root: root, Dir: filepath.Join(root, ".local"), Server: filepath.Join(root, "bin", "copse-apiserver"),
		Replicas: replicas, Detach: true, Progress: os.Stderr,
	}
	switch action {
	case "down":
		return local.Down(ctx)
	case "binaries":
		_, err := cluster.FindBinaries(ctx, root, os.Stderr)
		return err
	case "up":
		if replicas < 1 {
			return errors.New("REPLICAS must be 1 or more")
		}
		if local.Binaries, err = cluster.FindBinaries(ctx, root, os.Stderr); err != nil {
			return err
		}
		err = local.Up(ctx)
		if errors.Is(err, cluster.ErrStoreLost) {
			return fmt.Errorf("%w\nRun source .local/env first; kubectl copse doctor then lists what is missing. To start afresh instead, run make down and make up", err)
		}
		return err
	}
	return errors.New("usage: cluster [-replicas N] binaries|up|down")
}
