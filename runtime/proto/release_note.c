/* Defines the ELF note that holds the release of the binary it is linked into. */
#include "proto/release_note.h"

#include <elf.h>

#include "proto/nodeinfo.h"

__attribute__((used, section(".note.gcoll"), aligned(4))) static const struct {
    Elf32_Nhdr header;
    char owner[8];
    char release[RELEASE_BYTES];
} note = { { sizeof(RELEASE_NOTE_OWNER), RELEASE_BYTES, RELEASE_NOTE_TYPE },
           RELEASE_NOTE_OWNER,
           PACKAGE_VERSION };
