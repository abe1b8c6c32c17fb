//go:build deploy

package deploy

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// pod has the fields of a Pod that the kubelet's stand-in acts on.
type pod struct {
	Metadata metadata
	Spec     struct {
		Containers                    []podContainer
		Volumes                       []podVolume
		SecurityContext               struct{ RunAsUser int }
		EnableServiceLinks            bool
		TerminationGracePeriodSeconds int
	}
}

type podContainer struct {
	Command, Args []string
	Env           []variable
	Ports         []struct {
		Name          string
		ContainerPort int
	}
	VolumeMounts                                []struct{ Name, MountPath string }
	StartupProbe, LivenessProbe, ReadinessProbe probe
	Lifecycle                                   struct {
		PreStop struct{ Sleep struct{ Seconds int } }
	}
}

type variable struct {
	Name, Value string
	ValueFrom   struct {
		FieldRef     *struct{ FieldPath string }
		SecretKeyRef *struct{ Name, Key string }
	}
}

type podVolume struct {
	Name                  string
	ConfigMap             *struct{ Name string }
	Secret                *struct{ SecretName string }
	PersistentVolumeClaim *struct{ ClaimName string }
}

type probe struct {
	HTTPGet                                                              struct{ Path, Port, Scheme string }
	InitialDelaySeconds, PeriodSeconds, TimeoutSeconds, FailureThreshold int
}

func (p *pod) container() *podContainer { return &p.Spec.Containers[0] }

func (p *pod) port(name string) int {
	for _, port := range p.container().Ports {
		if port.Name == name {
			return port.ContainerPort
		}
	}
	return 0
}

// containerOf gathers what a pod's container runs with: the image, and the objects that the pod names.
func (k *kubelet) containerOf(p *pod) (containerSpec, error) {
	c := p.container()
	if len(p.Spec.Containers) != 1 || len(c.Command) > 0 || p.Spec.EnableServiceLinks {
		return containerSpec{}, fmt.Errorf("%s needs more than this stand-in does", p.Metadata.Name)
	}
	search := fmt.Sprintf("search %s.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5\n", k.name)
	spec := containerSpec{
		name: p.Metadata.Name, program: thisRelease(), user: strconv.Itoa(p.Spec.SecurityContext.RunAsUser),
		command: slices.Concat(k.image.entrypoint, c.Args), env: slices.Clone(k.image.env),
		files: map[string][]byte{"/etc/resolv.conf": []byte(resolvConf + search)}, volumes: map[string]string{},
	}
	earlier := map[string]string{}
	for _, v := range c.Env {
		value, err := k.valueOf(p, v, earlier)
		if err != nil {
			return spec, err
		}
		earlier[v.Name] = value
		spec.env = append(spec.env, v.Name+"="+value)
	}
	for _, mount := range c.VolumeMounts {
		// The API server has checked that it exists.
		volume := p.Spec.Volumes[slices.IndexFunc(p.Spec.Volumes, func(v podVolume) bool { return v.Name == mount.Name })]
		if err := k.mount(&spec, volume, mount.MountPath); err != nil {
			return spec, err
		}
	}
	return spec, nil
}

var reference = regexp.MustCompile(`\$\((\w+)\)`)

func (k *kubelet) valueOf(p *pod, v variable, earlier map[string]string) (string, error) {
	var known map[string]string
	var key string
	switch from := v.ValueFrom; {
	case from.SecretKeyRef != nil:
		secret, err := k.secret(from.SecretKeyRef.Name)
		if err != nil {
			return "", err
		}
		known, key = secret, from.SecretKeyRef.Key
	case from.FieldRef != nil:
		known, key = map[string]string{"metadata.name": p.Metadata.Name}, from.FieldRef.FieldPath
		for label, value := range p.Metadata.Labels {
			known["metadata.labels['"+label+"']"] = value
		}
	default:
		return reference.ReplaceAllStringFunc(v.Value, func(text string) string { return cmp.Or(earlier[strings.Trim(text, "$()")], text) }), nil
	}
	if known[key] == "" {
		return "", fmt.Errorf("the variable %s needs %s, which has no value", v.Name, key)
	}
	return known[key], nil
}

func (k *kubelet) mount(spec *containerSpec, volume podVolume, path string) (err error) {
	var files struct{ Data map[string]string }
	switch {
	case volume.ConfigMap != nil:
		err = k.api.call(http.MethodGet, k.path("configmaps/"+volume.ConfigMap.Name), nil, &files)
	case volume.Secret != nil:
		files.Data, err = k.secret(volume.Secret.SecretName)
	case volume.PersistentVolumeClaim != nil:
		spec.volumes[path], err = k.folderOf(volume.PersistentVolumeClaim.ClaimName)
	default:
		err = fmt.Errorf("the volume %s is of an unknown kind", volume.Name)
	}
	for name, content := range files.Data {
		spec.files[path+"/"+name] = []byte(content)
	}
	return err
}

// folderOf gives a claim its folder, which like a new ext4 volume has a lost+found.
func (k *kubelet) folderOf(claimName string) (string, error) {
	var claim struct{ Metadata metadata }
	if err := k.api.call(http.MethodGet, k.path("persistentvolumeclaims/"+claimName), nil, &claim); err != nil {
		return "", err
	}
	folder := filepath.Join(work, "volume-"+claim.Metadata.UID)
	return folder, os.MkdirAll(filepath.Join(folder, "lost+found"), 0o700)
}

func (k *kubelet) secret(name string) (map[string]string, error) {
	var secret struct{ Data map[string][]byte }
	err := k.api.call(http.MethodGet, k.path("secrets/"+name), nil, &secret)
	values := map[string]string{}
	for key, value := range secret.Data {
		values[key] = string(value)
	}
	return values, err
}
