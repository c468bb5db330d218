#!/bin/sh
# The feedline command.
self="$(readlink -f "$0")"
exec "${self%/*}/python" -P -m feedline.cli "$@"
