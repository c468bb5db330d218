"""The rule that makes a manylinux wheel for each interpreter and processor."""

load("//third_party/python:abis.bzl", "BUILD_ABI")
load("//third_party/zig:toolchain.bzl", "GLIBC")

def _for_each_cpu_impl(_settings, _attr):
    return {
        cpu: {"//command_line_option:platforms": [str(Label("//deploy:" + cpu))]}
        for cpu in ("aarch64", "x86_64")
    }

# The interpreter is not part of the configuration, so a processor's kernels are compiled only once.
_for_each_cpu = transition(
    implementation = _for_each_cpu_impl,
    inputs = [],
    outputs = ["//command_line_option:platforms"],
)

_COPY = """\
#!/bin/sh
set -eu
dist="$BUILD_WORKSPACE_DIRECTORY/dist"
install -D -m 644 -t "$dist" {folder}/*.whl
for wheel in {folder}/*.whl; do echo "$dist/${{wheel##*/}}"; done
"""

def _wheels_impl(ctx):
    own = [
        file
        for library in ctx.attr.libraries
        for file in library[DefaultInfo].default_runfiles.files.to_list()
        if not file.short_path.startswith("../")
    ]
    shared = [file for file in own if file.extension != "so"]
    needed = {file.short_path.removesuffix(".so"): None for file in own if file.extension == "so"}

    wheels = {}
    compiled = []
    for cpu, targets in ctx.split_attr.extensions.items():
        for file in [file for target in targets for file in target.files.to_list()]:
            module, _, abi = file.short_path.removesuffix(".so").partition(".")
            abi = abi or BUILD_ABI
            tag = "%s-%s-manylinux_%s_%s" % (abi.removesuffix("t"), abi, GLIBC.replace(".", "_"), cpu)
            suffix = ".cpython-%s-%s-linux-gnu.so" % (abi.removeprefix("cp"), cpu)
            wheels.setdefault(tag, {})[module + suffix] = file.path
            needed.pop(module, None)
            compiled.append(file)
    if needed:
        fail("The libraries use extensions that `extensions` does not list: %s" % needed.keys())

    plan = ctx.actions.declare_file(ctx.label.name + ".json")
    ctx.actions.write(plan, json.encode({
        "project": [file.path for file in ctx.files.project],
        "shared": {file.short_path: file.path for file in shared},
        "wheels": wheels,
    }))

    # A folder, since the names hold the version, and only pyproject.toml has that.
    folder = ctx.actions.declare_directory(ctx.label.name + ".dist")
    ctx.actions.run(
        executable = ctx.executable._packer,
        arguments = [plan.path, folder.path],
        inputs = [plan] + ctx.files.project + shared + compiled,
        outputs = [folder],
        mnemonic = "Wheels",
        progress_message = "Packing %{output}",
    )
    script = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.write(script, _COPY.format(folder = folder.short_path), is_executable = True)
    return [DefaultInfo(executable = script, files = depset([folder]), runfiles = ctx.runfiles([folder]))]

_wheels = rule(
    implementation = _wheels_impl,
    executable = True,
    attrs = {
        "extensions": attr.label_list(cfg = _for_each_cpu),
        "libraries": attr.label_list(),
        "project": attr.label_list(allow_files = True),
        "_packer": attr.label(default = "//deploy/wheel:pack", executable = True, cfg = "exec"),
    },
)

def wheels(name, libraries, extensions, project, other_abis, **attributes):
    """Makes the folder `<name>.dist`. Running the target copies its wheels into the workspace's `dist`.

    Args:
      name: the target's.
      libraries: the Python libraries to ship. Packages from PyPI are left out.
      extensions: each `python_extension` that they use.
      project: pyproject.toml, and the files that it names.
      other_abis: the interpreters to build for, besides the build's own.
      **attributes: those of any rule, such as `visibility`.
    """
    suffixes = [".so"] + [".%s.so" % abi for abi in other_abis]
    _wheels(
        name = name,
        extensions = [extension + suffix for extension in extensions for suffix in suffixes],
        libraries = libraries,
        project = project,
        **attributes
    )
