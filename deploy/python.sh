#!/bin/sh
# Starts the bundled Python. It exports no environment variable, so the programs that it starts are
# not affected. It ignores the PYTHON* variables, so the board's own Python setup does not affect it.
#
# FEEDLINE_EMULATOR is a command to run it under, such as "qemu-aarch64 -cpu cortex-a53 -L ROOT".
self="$(readlink -f "$0")"
root="${self%/bin/*}"

# The loader splits its path at colons, which a folder's name may hold, and expands $ORIGIN after that.
libraries='$ORIGIN/../lib'

# LiteRT needs glibc 2.34. If the system's is that new, use it, since its other libraries may need it.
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

# The board's own libedgetpu and libusb. The bundled loader does not search Debian's folders.
libraries="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}:/usr/local/lib:/usr/lib/@CPU@-linux-gnu:/lib/@CPU@-linux-gnu"

# With --argv0, sys.executable is this script, so that child processes start the same way.
exec $FEEDLINE_EMULATOR "$loader" --library-path "$libraries" --argv0 "$self" "$root/libexec/python3.11" -E -s "$@"
