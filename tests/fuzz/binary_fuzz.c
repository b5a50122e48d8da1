/* The plugins and helpers that `gcoll doctor` reads. */
#include <elf.h>
#include <stddef.h>

#include "cli/doctor/doctor.h"
#include "proto/release_note.h"
#include "tests/fuzz/fuzz.h"

enum {
    SYMBOLS = 1,
    NAMES,
    CONSTANTS,
    NOTES,
    SECTION_COUNT
};

struct image {
    Elf64_Ehdr header;
    Elf64_Sym symbols[3];
    char names[32], constants[40];
    struct {
        Elf64_Nhdr header;
        char owner[8], release[8];
    } note;
    Elf64_Shdr sections[SECTION_COUNT];
};

#define PLACE_OF(member)                                                                           \
    .sh_offset = offsetof(struct image, member), .sh_size = sizeof(((struct image *)0)->member)

void fuzz_seeds(void)
{
    static const struct image image = {
        .header = { .e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
                    .e_version = EV_CURRENT, .e_shoff = offsetof(struct image, sections),
                    .e_shentsize = sizeof(Elf64_Shdr), .e_shnum = SECTION_COUNT },
        .symbols = { [1] = { .st_name = 1, .st_shndx = CONSTANTS, .st_size = 6 },
                     { .st_name = 13, .st_shndx = CONSTANTS, .st_size = 4 } },
        .names = "\0plugin_name\0plugin_version",
        .constants = "gcoll\0/usr/lib\0libpmix.so.2",
        .note = { { sizeof(RELEASE_NOTE_OWNER), 8, RELEASE_NOTE_TYPE }, RELEASE_NOTE_OWNER, "1.2.3" },
        .sections = {
            [SYMBOLS] = { .sh_type = SHT_DYNSYM, .sh_link = NAMES, PLACE_OF(symbols) },
            [NAMES] = { .sh_type = SHT_STRTAB, PLACE_OF(names) },
            [CONSTANTS] = { .sh_type = SHT_PROGBITS, .sh_flags = SHF_ALLOC, PLACE_OF(constants) },
            [NOTES] = { .sh_type = SHT_NOTE, PLACE_OF(note) },
        },
    };

    seed_append(&image, sizeof(image));
    seed_end();
}

bool fuzz_input(void *data, size_t size)
{
    struct binary binary;
    struct error error;

    if (binary_read(file_of(data, size), &binary, &error) < 0)
        return false;
    assert(strlen(binary.release) < sizeof(binary.release) &&
           strlen(binary.plugin_name) < sizeof(binary.plugin_name) &&
           (!*binary.libpmix || *binary.libpmix == '/'));
    return *binary.release && *binary.plugin_name && binary.slurm_version && *binary.libpmix;
}
