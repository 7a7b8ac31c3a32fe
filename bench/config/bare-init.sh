#!/busybox sh
# shellcheck shell=sh
# The least that boots a guest image and runs the bench's client in it.
/busybox mkdir -p /dev /root
/busybox mount -t devtmpfs dev /dev
for module in /modules/base/*; do /busybox insmod "$module"; done
/busybox mount -t ext4 -o ro /dev/vda /root
/busybox chroot /root /usr/bin/curl -s file:///usr/lib/os-release
/busybox reboot -f
