load("@environment//:values.bzl", "VALUES")
load("//:rules.bzl", "shell")

shell(
    name = "library",
    srcs = ["//:answer.c"],
    out = "libanswer.so",
    command = "echo Compiling answer.c; sleep 2; cc -shared -fPIC $2 -o $1",
)

shell(
    name = "wheel",
    srcs = ["//:pack.py", ":library", "//:package.py"],
    out = "wheel_house",
    command = "python3 $2 $1 %s tensorflow $3 kernels=%s %s" % (
        VALUES["WHEEL_NAME"],
        VALUES["HERMETIC_CUDA_COMPUTE_CAPABILITIES"],
        " ".join(["%s=%s" % item for item in VALUES.items()]),
    ),
    folder = True,
    refusal = "a wheel with CUDA needs --config=cuda_wheel",
)
