"""The files by which NVIDIA's and AMD's drivers show their GPUs, in one host's mount namespace."""

KFD_NODES = "/sys/class/kfd/kfd/topology/nodes"
AMD_MOUNTS = [
    "mkdir /tmp/class /dev/dri; cp -a /sys/class/net /tmp/class",
    "mount -n -t tmpfs tmpfs /sys/class; cp -a /tmp/class/net /sys/class",
]
REMOVAL = f"rm -rf /proc/driver/nvidia /sys/bus/pci/devices/* {KFD_NODES}"


def pci_address(index: int) -> str:
    return f"0000:{0xC1 + index:02x}:00.0"


def gres_conf(count: int) -> str:
    return "".join(f"Name=gpu File=/dev/nvidia{index}\n" for index in range(count))


def mount_commands(count: int) -> list[str]:
    # /dev is the machine's own, so the device files go into a copy of it.
    return [
        "mkdir -p /tmp/dev; mount -n -t tmpfs -o mode=755 tmpfs /tmp/dev",
        "cp -a /dev/null /dev/zero /dev/random /dev/urandom /dev/fd /dev/std* /tmp/dev",
        "mkdir /tmp/dev/shm; mount -n --bind /dev/shm /tmp/dev/shm",
        "mount -n --move /tmp/dev /dev",
        "mount -n -t tmpfs tmpfs /proc/driver",
        "mount -n -t tmpfs tmpfs /sys/bus/pci/devices",
        *file_commands(count),
    ]


def file_commands(count: int) -> list[str]:
    commands = []
    for index in range(count):
        driver = f"/proc/driver/nvidia/gpus/{pci_address(index)}"
        device = f"/sys/bus/pci/devices/{pci_address(index)}"
        commands += [
            f"cp -a /dev/null /dev/nvidia{index}; mkdir -p {driver} {device}",
            f"echo 'Device Minor: {index}' > {driver}/information",
            f"echo 0x030200 > {device}/class; echo 0x10de > {device}/vendor",
        ]
    return commands


def partition_commands(counts: list[int], numbered: bool) -> list[str]:
    """AMD GPUs with so many partitions each, which may be `numbered` as PCI functions."""
    commands, node = [], 0
    for index, count in enumerate(counts):
        device = f"/sys/bus/pci/devices/{pci_address(index)}"
        commands.append(f"mkdir {device}; cd {device}; echo 0x120000 > class; echo 0x1002 > vendor")
        for partition in range(count):
            node += 1
            location, minor = (0xC1 + index << 8) + partition * numbered, 127 + node
            text = f"simd_count 304\\nlocation_id {location}\\ndrm_render_minor {minor}\\n"
            commands += [
                f"mkdir -p {KFD_NODES}/{node}; printf '{text}' > {KFD_NODES}/{node}/properties",
                f"cp -a /dev/null /dev/dri/renderD{minor}",
            ]
    return commands
