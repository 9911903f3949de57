import os
import subprocess

from setuptools import setup

subprocess.check_call(["cmake", "-GNinja", "-S.", "-Bbuild", "-DCMAKE_INSTALL_PREFIX=build/staged"])
subprocess.check_call(["cmake", "--build", "build", "-t", "install", "-j", os.environ["MAX_JOBS"]])
setup(
    name="torch",
    version="1.0",
    packages=["torch"],
    package_dir={"": "build/staged"},
    package_data={"torch": ["*.so", "*.json", "*.fatbin"]},
)
