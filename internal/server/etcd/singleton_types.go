package etcd

import (
	"context"
	"path"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// SingletonTypes implements binding.TypeRecord, with one key for each type.
type SingletonTypes struct {
	client clientv3.KV
	prefix string
}

// List returns the recorded types.
func (s SingletonTypes) List(ctx context.Context) (resources []schema.GroupResource, err error) {
	stored, err := s.client.Get(ctx, s.prefix, clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	for _, kv := range stored.Kvs {
		resources = append(resources, schema.ParseGroupResource(path.Base(string(kv.Key))))
	}
	return resources, nil
}

// Add records a type.
func (s SingletonTypes) Add(ctx context.Context, resource schema.GroupResource) error {
	_, err := s.client.Put(ctx, s.prefix+resource.String(), `{"version":1}`)
	return err
}

// Remove takes a type out of the record.
func (s SingletonTypes) Remove(ctx context.Context, resource schema.GroupResource) error {
	_, err := s.client.Delete(ctx, s.prefix+resource.String())
	return err
}
