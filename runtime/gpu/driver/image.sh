# shellcheck shell=sh
# Writes C that holds a file of compiled kernels as `kernel_image`. HIP wants it to begin a page.
cat <<END
__asm__(".pushsection .rodata; .balign 4096; .globl kernel_image; .hidden kernel_image\n"
        "kernel_image: .incbin \"$1\"; .popsection");
END
