"""gcoll's recipe for Spack 1.0 and later. docs/installing.md says how to use it."""

import os

from spack.package import depends_on, license, variant, version
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage


class Gcoll(AutotoolsPackage):
    """Communicators and collectives that are ready when a Slurm step starts."""

    # The tarball is the one that `make dist` writes, so it has no fixed checksum.
    url = f"file://{os.getcwd()}/gcoll-0.3.0.tar.gz"
    manual_download = True

    license("Apache-2.0")

    version("0.3.0")

    variant("slurm", default=True, description="Build the plugin for the cluster's own Slurm")
    variant("pmix", default=True, when="+slurm", description="Let the nodes meet over PMIx")
    variant("verbs", default=True, description="Build the transport over libibverbs")
    variant("ofi", default=True, description="Build the transport over libfabric")
    variant("cuda", default=False, description="Build the module for NVIDIA's GPUs")
    variant("rocm", default=False, description="Build the module for AMD's GPUs")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("pkgconfig", type="build")

    depends_on("elfutils")
    depends_on("hwloc@2.1:")
    depends_on("jansson@2.13:")
    depends_on("libinih")
    depends_on("libmnl")
    depends_on("libsodium")

    depends_on("slurm", when="+slurm")
    depends_on("pmix@3:", when="+pmix")
    depends_on("rdma-core", when="+verbs")
    depends_on("libfabric", when="+ofi")

    # The modules use the runtime that the program has loaded, and link none themselves.
    depends_on("cuda", type="build", when="+cuda")
    depends_on("hip", type="build", when="+rocm")
    depends_on("llvm-amdgpu", type="build", when="+rocm")

    def configure_args(self):
        spec = self.spec
        arguments = [
            *self.with_or_without("slurm", activation_value="prefix"),
            "--with-pmix" if spec.satisfies("+pmix") else "--without-pmix",
            *self.with_or_without("cuda", activation_value="prefix"),
            *self.with_or_without("verbs"),
            *self.with_or_without("ofi"),
        ]
        if not spec.satisfies("+rocm"):
            return [*arguments, "--without-hip"]
        clang = spec["llvm-amdgpu"].prefix.bin.clang
        return [*arguments, f"--with-hip={spec['hip'].prefix}", f"HIP_CLANG={clang}"]
