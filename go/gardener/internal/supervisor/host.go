package supervisor

// This file finds what the driver gets from its host: a program, a folder and an environment.

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// findProgram prefers the driver beside this program, which is of the same release.
func findProgram() (string, error) {
	if self, err := os.Executable(); err == nil {
		if program, err := exec.LookPath(filepath.Join(filepath.Dir(self), "vmdriver")); err == nil {
			return program, nil
		}
	}
	program, err := exec.LookPath("vmdriver")
	if err != nil {
		return "", errors.New("vmdriver is neither beside this program nor on the PATH; put it there, or give --driver")
	}
	return program, nil
}

// makeFolder returns a folder that only this user can enter, and that the next process finds again.
//
// Gardener mounts no volume that a provider may write, and a container's own files are lost when it
// restarts. But every pod has /dev/shm, which lasts as long as the pod and is writable even if the root
// is read-only.
func makeFolder() (string, error) {
	parent := os.Getenv("XDG_RUNTIME_DIR")
	if !filepath.IsAbs(parent) {
		parent = "/dev/shm"
		if _, err := os.Stat(parent); err != nil {
			parent = os.TempDir()
		}
	}
	folder := filepath.Join(parent, fmt.Sprintf("vmdriver-gardener-%d", os.Getuid()))
	if err := os.Mkdir(folder, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	// Anyone can make a folder of that name in a shared parent, and credentials go through the socket.
	info, err := os.Lstat(folder)
	if err != nil {
		return "", err
	}
	if !info.IsDir() || info.Mode().Perm() != 0o700 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() {
		return "", fmt.Errorf("%s is not a folder of this user's with mode 0700", folder)
	}
	return folder, nil
}

// awsSettings are the beginnings of the AWS SDK's variables that say how to reach AWS, and not as whom.
var awsSettings = []string{"AWS_ENDPOINT_URL", "AWS_CA_BUNDLE=", "AWS_USE_DUALSTACK_ENDPOINT=", "AWS_USE_FIPS_ENDPOINT="}

// withoutIdentity returns an environment in which the driver has no credentials of its own, and never
// asks the metadata service. Each call carries a shoot's region and credentials, whereas those of the
// pod and its Node belong to the seed.
func withoutIdentity(environment []string) []string {
	kept := slices.DeleteFunc(slices.Clone(environment), func(variable string) bool {
		isSetting := slices.ContainsFunc(awsSettings, func(setting string) bool { return strings.HasPrefix(variable, setting) })
		return strings.HasPrefix(variable, "AWS_") && !isSetting
	})
	return append(kept, "AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull)
}
