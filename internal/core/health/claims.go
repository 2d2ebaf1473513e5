package health

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"copse.dev/copse/internal/core/objects"
)

func ofVolumeClaim(claim *unstructured.Unstructured) Health {
	switch textAt(claim.Object, "status", "phase") {
	case "Bound":
		return ofBoundClaim(claim)
	case "Lost":
		return failed("it has lost its volume %s", textAt(claim.Object, "spec", "volumeName"))
	}
	volume, class := textAt(claim.Object, "spec", "volumeName"), textAt(claim.Object, "spec", "storageClassName")
	// Kubernetes names the provisioner as soon as it wants a volume. For a class that
	// binds on first use, that is after the scheduler has picked a node for some pod.
	annotations := claim.GetAnnotations()
	provisioner := annotations["volume.kubernetes.io/storage-provisioner"]
	switch {
	case volume != "":
		return inProgress("it is not bound to the volume %s yet", volume)
	case provisioner != "":
		return inProgress("it waits for %s to provision a volume", provisioner)
	case class == "", annotations["volume.kubernetes.io/selected-node"] != "":
		return inProgress("it waits for a volume that fits")
	}
	return inProgress("it waits for its first consumer, a pod that mounts it; if such a pod exists, check that the StorageClass %s exists and can provide a volume", class)
}

func ofBoundClaim(claim *unstructured.Unstructured) Health {
	resizes, _ := valueAt(claim.Object, "status", "allocatedResourceStatuses").(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(resizes)) {
		if state := textAt(resizes, name); strings.HasSuffix(state, "Infeasible") {
			return failed("its %s cannot be resized: %s", name, state)
		}
	}
	if textAt(claim.Object, "status", "modifyVolumeStatus", "status") == "Infeasible" {
		return failed("its volume cannot be given the attributes of its VolumeAttributesClass")
	}
	if problems := objects.Entries(claim.Object, "status", "healthStatus", "healthConditions"); len(problems) > 0 {
		return inError("its volume reports %s: %s", textAt(problems[0], "status"), textAt(problems[0], "reason"))
	}
	for _, name := range []string{"ControllerResizeError", "NodeResizeError", "ModifyVolumeError"} {
		if c := conditionOf(claim, name); c.isTrue() {
			return inError("%s", c)
		}
	}
	for _, name := range []string{"Resizing", "FileSystemResizePending", "ModifyingVolume"} {
		if c := conditionOf(claim, name); c.isTrue() {
			return inProgress("%s", c)
		}
	}
	return ofRequestedChange(claim)
}

// ofRequestedChange judges a bound claim by its spec, to catch a resize or a change of attributes that no condition reports yet.
func ofRequestedChange(claim *unstructured.Unstructured) Health {
	request, requestErr := resource.ParseQuantity(textAt(claim.Object, "spec", "resources", "requests", "storage"))
	capacity, capacityErr := resource.ParseQuantity(textAt(claim.Object, "status", "capacity", "storage"))
	class := textAt(claim.Object, "spec", "volumeAttributesClassName")
	switch {
	case requestErr == nil && capacityErr == nil && request.Cmp(capacity) > 0:
		return inProgress("it requests %s, and its volume has %s so far", &request, &capacity)
	case valueAt(claim.Object, "status", "modifyVolumeStatus") != nil:
		return inProgress("the change to its volume's attributes is %s", cmp.Or(textAt(claim.Object, "status", "modifyVolumeStatus", "status"), "not done"))
	case class != "" && class != textAt(claim.Object, "status", "currentVolumeAttributesClassName"):
		return inProgress("its volume does not have the VolumeAttributesClass %s yet", class)
	}
	return Health{State: Ready}
}

func ofResourceClaim(claim *unstructured.Unstructured) Health {
	if valueAt(claim.Object, "status", "allocation") == nil {
		return inProgress("it waits for its first consumer: devices are allocated when a pod that uses it is scheduled")
	}
	for _, device := range objects.Entries(claim.Object, "status", "devices") {
		for _, c := range conditionsIn(device) {
			if c.name == "Ready" && !c.isTrue() {
				return inProgress("the device %s: %s", textAt(device, "device"), c)
			}
		}
	}
	return Health{State: Ready}
}

func ofAttachment(attachment *unstructured.Unstructured) Health {
	if problem := textAt(attachment.Object, "status", "attachError", "message"); problem != "" {
		return inError("it cannot be attached: %s", problem)
	}
	if valueAt(attachment.Object, "status", "attached") != true {
		return inProgress("it is not attached yet")
	}
	return Health{State: Ready}
}

func ofCSINode(node *unstructured.Unstructured) Health {
	for _, driver := range objects.Entries(node.Object, "status", "storageHealth") {
		if problems := objects.Entries(driver, "healthConditions"); len(problems) > 0 {
			return inError("the driver %s reports %s", textAt(driver, "name"), textAt(problems[0], "status"))
		}
	}
	return Health{State: Ready}
}
