/* Reads the release and other facts from the ELF file of a plugin or helper. The file is read as
 * data, so that none of its code runs. */
#include <errno.h>
#include <fcntl.h>
#include <gelf.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"
#include "proto/release_note.h"

static void text_take(char *target, size_t bytes, const char *text, size_t length)
{
    snprintf(target, bytes, "%.*s", (int)(length < bytes ? length : bytes), text);
}

/* NULL unless all of the symbol's bytes are in the file. */
static const char *symbol_bytes(Elf *elf, const GElf_Sym *symbol)
{
    Elf_Scn *section = elf_getscn(elf, symbol->st_shndx);
    Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
    GElf_Shdr header;

    if (!data || !data->d_buf || !gelf_getshdr(section, &header))
        return NULL;
    uint64_t offset = symbol->st_value - header.sh_addr;

    return offset <= data->d_size && symbol->st_size <= data->d_size - offset
               ? (const char *)data->d_buf + offset
               : NULL;
}

static void symbols_read(Elf *elf, const GElf_Shdr *header, Elf_Data *data, struct binary *binary)
{
    GElf_Sym symbol;

    for (int i = 0; gelf_getsym(data, i, &symbol); i++) {
        const char *name = elf_strptr(elf, header->sh_link, symbol.st_name);
        const char *bytes = symbol_bytes(elf, &symbol);

        if (!name || !bytes)
            continue;
        if (!strcmp(name, "plugin_version") && symbol.st_size == sizeof(binary->slurm_version))
            memcpy(&binary->slurm_version, bytes, sizeof(binary->slurm_version));
        if (!strcmp(name, "plugin_name"))
            text_take(binary->plugin_name, sizeof(binary->plugin_name), bytes, symbol.st_size);
    }
}

static void notes_read(Elf_Data *data, struct binary *binary)
{
    const char *bytes = data->d_buf;
    size_t owner, content;
    GElf_Nhdr note;

    for (size_t at = 0; (at = gelf_getnote(data, at, &note, &owner, &content)) > 0;)
        if (note.n_type == RELEASE_NOTE_TYPE && note.n_namesz == sizeof(RELEASE_NOTE_OWNER) &&
            !memcmp(bytes + owner, RELEASE_NOTE_OWNER, note.n_namesz))
            text_take(binary->release, sizeof(binary->release), bytes + content, note.n_descsz);
}

/* Slurm's PMIx plugin joins two constants, a folder and a name, and opens that. */
static void libpmix_read(const Elf_Data *data, struct binary *binary)
{
    const char *text = data->d_buf, *end = text + data->d_size, *folder = NULL;

    for (const char *stop; (stop = memchr(text, '\0', end - text)); text = stop + 1) {
        if (text[0] == '/' && (strstr(text, "/lib") || strstr(text, "pmix")) && !strchr(text, '%'))
            folder = text;
        if (folder && !strncmp(text, "libpmix.so", strlen("libpmix.so")))
            snprintf(binary->libpmix, sizeof(binary->libpmix), "%s/%s", folder, text);
    }
}

static void sections_read(Elf *elf, struct binary *binary)
{
    GElf_Shdr header;

    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        Elf_Data *data = elf_getdata(section, NULL);

        if (!data || !data->d_buf || !gelf_getshdr(section, &header))
            continue;
        if (header.sh_type == SHT_DYNSYM)
            symbols_read(elf, &header, data, binary);
        else if (header.sh_type == SHT_NOTE)
            notes_read(data, binary);
        else if (header.sh_type == SHT_PROGBITS && header.sh_flags == SHF_ALLOC)
            libpmix_read(data, binary);
    }
}

int binary_read(const char *path, struct binary *binary, struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    *binary = (struct binary){ 0 };
    if (fd < 0)
        return error_set(error, "%s", strerror(errno));
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
    bool whole = elf_kind(elf) == ELF_K_ELF && elf_nextscn(elf, NULL);

    if (whole)
        sections_read(elf, binary);
    elf_end(elf);
    close(fd);
    return whole ? 0 : error_set(error, "it is damaged, or no program or library");
}
