"""The rule that makes a self-contained tarball of feedline."""

def _to_platform_impl(_, attr):
    return {"//command_line_option:platforms": [str(Label("//deploy:" + attr.cpu))]}

_to_platform = transition(
    implementation = _to_platform_impl,
    inputs = [],
    outputs = ["//command_line_option:platforms"],
)

_CPU = attr.string(mandatory = True, values = ["aarch64", "x86_64"])

def _folders(target):
    return {file.basename: file.path for file in target.files.to_list()}

def _bundle_impl(ctx):
    (library,) = ctx.attr._library
    runfiles = library[DefaultInfo].default_runfiles.files.to_list()
    files = {}
    packages = []
    for file in runfiles:
        if file.basename == "site-packages":
            packages.append(file.path)
        elif file.owner.workspace_name == ctx.attr._library[0].label.workspace_name:
            own = file.short_path.removeprefix("../" + file.owner.workspace_name + "/")
            files["lib/python3.11/site-packages/feedline/" + own] = file.path
    for folder in ("models", "references"):
        for file in getattr(ctx.files, folder):
            name = folder + "/" + file.basename
            if name in files:
                fail("Two %s are called %s." % (folder, file.basename))
            files[name] = file.path
    files["licenses/feedline/LICENSE"] = ctx.file._license.path

    output = ctx.actions.declare_file(ctx.label.name + ".tar.gz")
    plan = ctx.actions.declare_file(ctx.label.name + ".json")
    ctx.actions.write(plan, json.encode({
        "cpu": ctx.attr.cpu,
        "files": files,
        "glibc": _folders(ctx.attr.glibc),
        "launchers": {file.basename.removesuffix(".sh"): file.path for file in ctx.files._launchers},
        "packages": packages,
        "python": _folders(ctx.attr.python),
    }))
    given = ctx.files.models + ctx.files.references + ctx.files.python + ctx.files.glibc
    ctx.actions.run(
        executable = ctx.executable._assembler,
        arguments = [plan.path, output.path],
        inputs = [plan, ctx.file._license] + ctx.files._launchers + runfiles + given,
        outputs = [output],
        # The byte code that Python writes depends on whether its own modules were loaded from byte
        # code, which `bazel run` can leave behind. So the assembler looks for it in an empty folder.
        env = {
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONHASHSEED": "0",
            "PYTHONPYCACHEPREFIX": "no-byte-code",
        },
        mnemonic = "Bundle",
        progress_message = "Packing %{output}",
    )
    return [DefaultInfo(files = depset([output]), runfiles = ctx.runfiles([output]))]

_bundle = rule(
    implementation = _bundle_impl,
    attrs = {
        "cpu": _CPU,
        "glibc": attr.label(mandatory = True),
        "models": attr.label_list(allow_files = True),
        "python": attr.label(mandatory = True),
        "references": attr.label_list(allow_files = True),
        "_assembler": attr.label(default = "//deploy:assemble", executable = True, cfg = "exec"),
        "_launchers": attr.label(default = "//deploy:launchers"),
        "_library": attr.label(default = "//deploy:contents", cfg = _to_platform),
        "_license": attr.label(default = "//:LICENSE", allow_single_file = True),
    },
)

def feedline_bundle(name, cpu, models = [], references = [], **attributes):
    """Makes `<name>.tar.gz`, which unpacks to the folder `feedline`. It needs no flag.

    Args:
      name: the target's.
      cpu: "aarch64" or "x86_64".
      models: files for its folder `models`.
      references: files for its folder `references`.
      **attributes: those of any rule, such as `visibility`.
    """
    _bundle(
        name = name,
        cpu = cpu,
        glibc = "@glibc_%s//:files" % cpu,
        models = models,
        python = "@python_%s//:files" % cpu,
        references = references,
        **attributes
    )

def _cross_built_impl(ctx):
    (file,) = ctx.files.target
    output = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = output, target_file = file)
    return [DefaultInfo(files = depset([output]), runfiles = ctx.runfiles([output]))]

cross_built = rule(
    doc = "A target's one file, built for `cpu`.",
    implementation = _cross_built_impl,
    attrs = {"cpu": _CPU, "target": attr.label(mandatory = True, cfg = _to_platform)},
)
