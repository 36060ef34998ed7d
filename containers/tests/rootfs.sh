#!/bin/sh
# Writes the file system of the tests' image to standard output, as a tar that is the same each
# time. It needs no registry, only Debian's busybox-static and bash-static:
#
#   containers/tests/rootfs.sh | docker import --change 'CMD ["/bin/sh"]' - lab/tiny:1
set -eu
umask 022

static_program() {
    path=$(command -v "$1") && ! ldd "$path" >/dev/null 2>&1 && echo "$path" && return
    echo "the tests' image needs a statically linked $1 (package $2)" >&2
    return 1
}
busybox=$(static_program busybox busybox-static)
bash=$(static_program bash-static bash-static)

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
cd "$root"
chmod 755 .
mkdir -p bin etc root usr/bin
mkdir -m 1777 tmp

cp "$busybox" bin/busybox
cp "$bash" bin/bash
for applet in $("$busybox" --list); do
    [ -e "bin/$applet" ] || ln -s busybox "bin/$applet"
done
ln -s ../../bin/busybox usr/bin/env

printf '%s\n' 'root:x:0:0::/root:/bin/sh' 'nobody:x:65534:65534::/:/bin/false' >etc/passwd
printf '%s\n' 'root:x:0:' 'nogroup:x:65534:' >etc/group

tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner .
