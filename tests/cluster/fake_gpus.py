"""The files by which NVIDIA's driver shows its GPUs, in one host's mount namespace."""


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
