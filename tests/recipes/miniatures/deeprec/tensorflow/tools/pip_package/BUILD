load("//:rules.bzl", "shell")

shell(
    name = "library",
    srcs = ["//:answer.c"],
    out = "libanswer.so",
    command = '"$PYTHON_BIN_PATH" -c "import numpy" && cc -shared -fPIC $2 -o $1',
)

shell(
    name = "build_pip_package",
    srcs = [":library"],
    out = "build_pip_package",
    command = """echo "'$PYTHON_BIN_PATH' pack.py \\"\\$1\\" tensorflow tensorflow \\
        bazel-bin/tensorflow/tools/pip_package/libanswer.so \\
        cuda=$TF_NEED_CUDA architectures=$CAPABILITIES kernels=$CAPABILITIES" > $1""",
)
