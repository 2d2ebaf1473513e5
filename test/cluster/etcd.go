package cluster

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// CopseEtcd is the process that several replicas store in, or its first member.
const CopseEtcd = "copse-etcd"

type etcdPorts struct{ Client, Peer int }

// CopseEtcdMembers names the processes of the replicas' etcd.
func (c *Cluster) CopseEtcdMembers() []string {
	names := []string{CopseEtcd}
	for i := 1; i < len(c.ports.CopseEtcdMembers); i++ {
		names = append(names, CopseEtcd+"-"+strconv.Itoa(i))
	}
	return names
}

// CopseEtcdURLs has each member's address for clients.
func (c *Cluster) CopseEtcdURLs() (urls []string) {
	for _, ports := range c.ports.CopseEtcdMembers {
		urls = append(urls, loopback("http", ports.Client))
	}
	return urls
}

// HostEtcdURL is where kube-apiserver stores.
func (c *Cluster) HostEtcdURL() string { return loopback("http", c.ports.Etcd.Client) }

// StartCopseEtcd starts the members of the replicas' etcd that are not running.
func (c *Cluster) StartCopseEtcd() error {
	return c.startEtcd(c.CopseEtcdMembers(), c.ports.CopseEtcdMembers, "--quota-backend-bytes="+strconv.FormatInt(c.CopseEtcdBytes, 10))
}

func (c *Cluster) startEtcd(names []string, ports []etcdPorts, flags ...string) error {
	peers := make([]string, len(ports))
	for i := range ports {
		peers[i] = names[i] + "=" + loopback("http", ports[i].Peer)
	}
	for i, name := range names {
		client, peer := loopback("http", ports[i].Client), loopback("http", ports[i].Peer)
		args := []string{
			"--name=" + name, "--data-dir=" + c.path("data", name), "--log-level=warn",
			"--listen-client-urls=" + client, "--advertise-client-urls=" + client,
			"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=" + strings.Join(peers, ","),
		}
		if err := c.start(name, c.Binaries["etcd"], append(args, flags...)...); err != nil {
			return err
		}
	}
	return nil
}

// BackUpCopseEtcd copies each member's folder, in place of the last backup. Stop the members first.
func (c *Cluster) BackUpCopseEtcd() error { return c.copyMembers(c.path("data"), c.path("backup")) }

// RestoreCopseEtcd puts that copy back. Stop the members first.
func (c *Cluster) RestoreCopseEtcd() error { return c.copyMembers(c.path("backup"), c.path("data")) }

// WipeCopseEtcd removes each member's folder. Stop the members first.
func (c *Cluster) WipeCopseEtcd() (err error) {
	for _, name := range c.CopseEtcdMembers() {
		err = errors.Join(err, os.RemoveAll(c.path("data", name)))
	}
	return err
}

func (c *Cluster) copyMembers(from, to string) (err error) {
	for _, name := range c.CopseEtcdMembers() {
		target := filepath.Join(to, name)
		err = errors.Join(err, os.RemoveAll(target), os.CopyFS(target, os.DirFS(filepath.Join(from, name))))
	}
	return err
}
