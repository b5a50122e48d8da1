/* Finds the weak references that the dynamic linker has bound to this library, and clears them. */
#include "mpi/weak.h"

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mpi/abi.h"
#include "util/text.h"

struct reference {
    void **slot;
    const char *name;
    bool is_read_only;
    struct reference *next;
};

/* glibc has made most architectures' addresses absolute already. */
static const void *dynamic_address(const struct dl_phdr_info *object, uintptr_t address)
{
    return (const void *)(address < object->dlpi_addr ? address + object->dlpi_addr : address);
}

static const Elf64_Phdr *segment_find(const struct dl_phdr_info *object, uint32_t type)
{
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == type)
            return (const Elf64_Phdr *)&object->dlpi_phdr[i];
    return NULL;
}

/* Gives 0 if the object has no such entry. */
static uintptr_t dynamic_value(const struct dl_phdr_info *object, int64_t tag)
{
    const Elf64_Phdr *segment = segment_find(object, PT_DYNAMIC);
    const Elf64_Dyn *entry = segment ? (void *)(object->dlpi_addr + segment->p_vaddr) : NULL;

    while (entry && entry->d_tag != tag && entry->d_tag != DT_NULL)
        entry++;
    return entry && entry->d_tag == tag ? entry->d_un.d_val : 0;
}

static uintptr_t page_of(uintptr_t address)
{
    return address & -(uintptr_t)getpagesize();
}

/* The dynamic linker leaves the segment's last partial page writable. */
static bool slot_is_read_only(const struct dl_phdr_info *object, uintptr_t slot)
{
    const Elf64_Phdr *relro = segment_find(object, PT_GNU_RELRO);
    uintptr_t start = relro ? object->dlpi_addr + relro->p_vaddr : 0;

    return relro && slot >= page_of(start) && slot < page_of(start + relro->p_memsz);
}

static int references_collect(struct dl_phdr_info *object, size_t size, void *list)
{
    const Elf64_Rela *relocations = dynamic_address(object, dynamic_value(object, DT_RELA));
    const Elf64_Sym *symbols = dynamic_address(object, dynamic_value(object, DT_SYMTAB));
    const char *names = dynamic_address(object, dynamic_value(object, DT_STRTAB));
    size_t count = dynamic_value(object, DT_RELASZ) / sizeof(*relocations);
    struct reference **first = list, *found;

    (void)size;
    if (dynamic_value(object, DT_FLAGS) & DF_TEXTREL)
        return 0;
    /* The relative relocations come first, and name no symbol. */
    for (size_t i = dynamic_value(object, DT_RELACOUNT); i < count; i++) {
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
        uintptr_t slot = object->dlpi_addr + relocations[i].r_offset;
        const char *name = names + symbol->st_name;

        if (ELF64_ST_BIND(symbol->st_info) == STB_WEAK && symbol->st_shndx == SHN_UNDEF &&
            starts_with(name + (*name == 'P'), "MPI") && (found = malloc(sizeof(*found)))) {
            *found =
                (struct reference){ (void **)slot, name, slot_is_read_only(object, slot), *first };
            *first = found;
        }
    }
    return 0;
}

static bool reference_is_false(const struct reference *reference, void *mpi)
{
    Dl_info own, bound;

    return dladdr(&abi, &own) && dladdr(*reference->slot, &bound) &&
           own.dli_fbase == bound.dli_fbase && !dlsym(RTLD_NEXT, reference->name) &&
           !(mpi && dlsym(mpi, reference->name));
}

static void reference_clear(const struct reference *reference)
{
    void *page = (void *)page_of((uintptr_t)reference->slot);

    if (reference->is_read_only && mprotect(page, 1, PROT_READ | PROT_WRITE) < 0)
        return;
    *reference->slot = NULL;
    if (reference->is_read_only)
        mprotect(page, 1, PROT_READ);
}

void weak_references_clear(void *mpi)
{
    struct reference *list = NULL;

    if (ABI_FITS_MACHINE)
        dl_iterate_phdr(references_collect, &list);
    while (list) {
        struct reference *first = list;

        if (reference_is_false(first, mpi))
            reference_clear(first);
        list = first->next;
        free(first);
    }
    dlerror();
}

__attribute__((constructor)) static void weak_references_clear_at_start(void)
{
    weak_references_clear(NULL);
}
