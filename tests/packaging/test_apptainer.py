"""The commands of docs/containers.md, with the real Apptainer."""

import os
from pathlib import Path

from administrator import assert_hello, output_of, shell, site

APPTAINER = Path(os.environ["APPTAINER_PREFIX"])
IMAGE = "/var/tmp/image"
# A shell, libc and the program.
DEFINITION = """Bootstrap: scratch
%setup
    cd $APPTAINER_ROOTFS
    cc /srv/gcoll/examples/hello.c -L/usr/local/lib -lgcoll -o hello
    for file in /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*'); do install -D $file .$file; done
"""
SRUN = "srun --gcoll -N2 --ntasks-per-node=2"
CONTAINED = (
    "--containall --bind /usr/local/lib/libgcoll.so.0:/.singularity.d/libs/libgcoll.so.0 "
    "--env GCOLL_AGENT=$GCOLL_AGENT,GCOLL_RANK=$GCOLL_RANK"
)


def test_the_snippet_brings_the_library_in(installed, tmp_path):
    apptainer = f"env PATH=$PATH:{APPTAINER}/bin apptainer"
    (tmp_path / "image.def").write_text(DEFINITION)
    shell(f"{apptainer} build --sandbox {IMAGE} image.def", tmp_path)
    with site(APPTAINER) as cluster:
        step = f"{SRUN} {apptainer} exec --pid {IMAGE} /hello"
        assert "libgcoll.so.0: cannot open" in cluster.run(step).stderr
        snippet = "/usr/local/share/gcoll/containers/apptainer.conf"
        shell(f"cat {snippet} >>etc/apptainer/apptainer.conf", APPTAINER)
        assert_hello(output_of(cluster, step))
        step = f"{SRUN} sh -c 'exec {apptainer} exec {CONTAINED} {IMAGE} /hello'"
        assert_hello(output_of(cluster, step))
