package cli

import (
	"errors"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/resource"
)

// readManifests reads files, folders or the standard input as kubectl does. It fails on an empty input, which is what a failed helm template leaves in a pipe.
func readManifests(files *resource.FilenameOptions) (manifests []*unstructured.Unstructured, err error) {
	infos, err := resource.NewLocalBuilder().Unstructured().FilenameParam(false, files).Flatten().Do().Infos()
	if err != nil {
		return nil, withCure(err, "Correct the input.")
	}
	if len(infos) == 0 {
		return nil, withCure(errors.New("the input has no objects"), "Check the path given with -f, or the command that writes to the pipe. To read subfolders, add -R.")
	}
	for _, info := range infos {
		manifests = append(manifests, info.Object.(*unstructured.Unstructured))
	}
	return manifests, nil
}
