#!/bin/sh
# Fills an empty folder with everything that the image holds: the two binaries, the libraries they load, and the
# certificate authorities. The Dockerfile and `cargo xtask image` both call it, so they ship the same.
set -eu

if [ $# -ne 2 ]; then
    echo "usage: $0 FOLDER_WITH_BINARIES NEW_ROOT" >&2
    exit 2
fi
binaries=$1
root=$2
umask 022
mkdir "$root"

for name in taintgate kubectl-ntp; do
    install -D -m 755 "$binaries/$name" "$root/usr/local/bin/$name"
    libraries=$(ldd "$binaries/$name")
    for library in $(echo "$libraries" | grep -o '/[^ ]*'); do
        install -D -m 755 "$library" "$root$library"
    done
done

# Nidhogg's manifests start this path.
ln -s usr/local/bin/taintgate "$root/manager"

install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
install -D -m 644 "$(dirname "$0")/../../LICENSE" "$root/usr/share/doc/taintgate/LICENSE"
echo 'nonroot:x:65532:65532::/nonexistent:/sbin/nologin' > "$root/etc/passwd"
echo 'nonroot:x:65532:' > "$root/etc/group"
echo 'hosts: files dns' > "$root/etc/nsswitch.conf"

# From these an image scanner learns which versions of the libraries it is looking at.
if command -v dpkg-query > /dev/null; then
    install -D -m 644 /etc/os-release "$root/etc/os-release"
    mkdir -p "$root/var/lib/dpkg/status.d"
    for package in libc6 libgcc-s1 ca-certificates; do
        dpkg-query --status "$package" > "$root/var/lib/dpkg/status.d/$package"
    done
fi
