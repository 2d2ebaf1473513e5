package accounting

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
)

// Object is an object that is being written. Only measures need all its fields as a map, which is slow to build, so that is left until one asks.
type Object struct {
	// Object has the Go type of a built-in type that costs more than a count. Of any other type it has only the metadata.
	metav1.Object
	text []byte
}

// Decode reads an object of some type from JSON.
func Decode(of schema.GroupResource, text []byte) (*Object, error) {
	typed := emptyOf(of)
	if typed == nil {
		typed = &metav1.PartialObjectMetadata{}
	}
	if err := json.Unmarshal(text, typed); err != nil {
		return nil, err
	}
	return &Object{typed, text}, nil
}

// ObjectOf is Decode for an object that is given by its fields.
func ObjectOf(of schema.GroupResource, fields map[string]any) (*Object, error) {
	text, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	return Decode(of, text)
}

// Fields returns the whole object, as a new map.
func (o *Object) Fields() (fields map[string]any, err error) {
	err = json.Unmarshal(o.text, &fields)
	return fields, err
}
