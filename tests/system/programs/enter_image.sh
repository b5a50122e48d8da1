#!/bin/sh
# enter_image.sh IMAGE FSTAB COMMAND... runs the command in a copy of the image, with the bind mounts
# of an enroot fstab. It needs a mount namespace of its own.
set -eu
image=$1 fstab=$2 root=/dev/shm
shift 2

mount -n -t tmpfs image $root
cp -R "$image/." $root
sed '/^#/d' "$fstab" | while read -r source target _ options; do
    case $options in
    *x-create=file*) install -D /dev/null "$root$target" ;;
    *x-create=dir*) mkdir -p "$root$target" ;;
    esac
    mount -n --bind "$source" "$root$target"
done
exec unshare --root=$root "$@"
