#!/bin/sh
# The feedline command.
self="$(readlink -f "$0")"

# doctor checks the manifest, but needs most of the bundle to get that far.
if [ "${1-} ${2-}" = "edgetpu doctor" ] && ! reason="$("${self%/*}/python" -P -c 'import feedline.cli' 2>&1)"; then
  echo "failed   manifest: The bundle cannot start. $(echo "$reason" | tail -n 1)"
  echo "         Copy and unpack the tarball again, on a machine of its architecture."
  exit 1
fi
exec "${self%/*}/python" -P -m feedline.cli "$@"
