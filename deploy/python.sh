#!/bin/sh
# The bundled Python. It sets no variable, so nothing of it reaches the programs that it starts, and
# it reads none of Python's, so nothing of the board's Python reaches it.
#
# FEEDLINE_EMULATOR is a command to run it under, such as "qemu-aarch64 -cpu cortex-a53 -L ROOT".
self="$(readlink -f "$0")"
root="${self%/bin/*}"

# The loader splits its path at colons, which a folder's name may hold, and expands $ORIGIN after that.
libraries='$ORIGIN/../lib'

# LiteRT needs glibc 2.34. A system that has as much keeps its own, which its other libraries may need.
loader='@SYSTEM_LOADER@'
version=
[ -z "$FEEDLINE_EMULATOR" ] && [ -x "$loader" ] && version="$(getconf GNU_LIBC_VERSION 2>/dev/null)"
case "$version" in
  "glibc 2.3"[4-9]* | "glibc 2."[4-9][0-9]*) ;;
  *)
    loader="$root/lib/glibc/${loader##*/}"
    libraries="$libraries:\$ORIGIN/../lib/glibc"
    ;;
esac

# The board's own libedgetpu and libusb. The bundled loader does not know Debian's folders.
libraries="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}:/usr/local/lib:/usr/lib/@CPU@-linux-gnu:/lib/@CPU@-linux-gnu"

# With --argv0, sys.executable is this script, so that child processes start the same way.
exec $FEEDLINE_EMULATOR "$loader" --library-path "$libraries" --argv0 "$self" "$root/libexec/python3.11" -E -s "$@"
