"""Python libraries whose extension modules are compiled with a sanitizer."""

# These go past Zig's driver, which would link its own runtimes. The real ones are preloaded.
_FLAGS = {
    "address": [
        "-fsanitize=address,alignment,array-bounds,bool,builtin,enum,float-cast-overflow,integer-divide-by-zero,nonnull-attribute,null,pointer-overflow,return,shift-base,shift-exponent,signed-integer-overflow,unreachable,vla-bound",
        "-fsanitize-coverage-inline-8bit-counters",
        "-fsanitize-coverage-pc-table",
        "-fsanitize-coverage-trace-cmp",
        "-fsanitize-coverage-type=3",
    ],
    "thread": ["-fsanitize=thread"],
}

def _instrument_impl(settings, attr):
    flags = [word for flag in _FLAGS[attr.sanitizer] for word in ("-Xclang", flag)]
    return {
        "//command_line_option:copt": settings["//command_line_option:copt"] + flags + ["-O2", "-g"],
        "//command_line_option:strip": "never",
    }

_instrument = transition(
    implementation = _instrument_impl,
    inputs = ["//command_line_option:copt"],
    outputs = ["//command_line_option:copt", "//command_line_option:strip"],
)

def _sanitized_impl(ctx):
    (library,) = ctx.attr.library
    return [library[PyInfo], DefaultInfo(runfiles = library[DefaultInfo].default_runfiles)]

sanitized = rule(
    implementation = _sanitized_impl,
    attrs = {
        "library": attr.label(mandatory = True, cfg = _instrument, providers = [PyInfo]),
        "sanitizer": attr.string(mandatory = True, values = _FLAGS.keys()),
    },
)
