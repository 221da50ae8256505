// The name of a kernel, from the symbols of the code object that is loaded around it.
#include "device.h"

#include <elf.h>
#include <string.h>

enum { PAGE_BYTES = 4096, CACHED = 4096 };

struct found {
    uint64_t base;
    const Elf64_Sym *symbol;
    const char *names;
};

static bool begins_code_object(uint64_t address) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)address;
    return memcmp(header->e_ident, ELFMAG, SELFMAG) == 0 && header->e_machine == EM_AMDGPU;
}

static uint64_t dynamic_entry(uint64_t base, int64_t tag) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)base;
    const Elf64_Phdr *segments = (const Elf64_Phdr *)(base + header->e_phoff);
    for (int i = 0; i < header->e_phnum; i++) {
        const Elf64_Dyn *entry = (const Elf64_Dyn *)(base + segments[i].p_vaddr);
        for (; segments[i].p_type == PT_DYNAMIC && entry->d_tag != DT_NULL; entry++) {
            if (entry->d_tag == tag) {
                return base + entry->d_un.d_ptr;
            }
        }
    }
    return 0;
}

static struct found search(uint64_t descriptor, uint64_t lowest) {
    uint64_t base = descriptor / PAGE_BYTES * PAGE_BYTES;
    while (base >= lowest && !begins_code_object(base)) {
        base -= PAGE_BYTES;
    }
    // Its second word is the number of symbols.
    const uint32_t *hash = base >= lowest ? (const uint32_t *)dynamic_entry(base, DT_HASH) : NULL;
    const Elf64_Sym *symbols = hash ? (const Elf64_Sym *)dynamic_entry(base, DT_SYMTAB) : NULL;
    for (uint32_t i = 0; symbols && i < hash[1]; i++) {
        if (base + symbols[i].st_value == descriptor) {
            return (struct found){base, &symbols[i], (const char *)dynamic_entry(base, DT_STRTAB)};
        }
    }
    return (struct found){0};
}

// Another code object may have been loaded in the same place since.
static bool still_holds(const struct found *found, uint64_t descriptor, uint64_t lowest) {
    return found->base >= lowest && found->base <= descriptor && begins_code_object(found->base) &&
           (uint64_t)found->symbol < descriptor &&
           found->base + found->symbol->st_value == descriptor &&
           (uint64_t)found->names == dynamic_entry(found->base, DT_STRTAB);
}

const char *code_kernel_name(uint64_t descriptor) {
    static struct found cache[CACHED];
    struct found *found = &cache[descriptor / 64 % CACHED];
    uint64_t lowest = memory_start_of(descriptor);
    if (!lowest) {
        return NULL;
    }
    if (!still_holds(found, descriptor, lowest)) {
        *found = search(descriptor, lowest);
    }
    return found->symbol ? found->names + found->symbol->st_name : NULL;
}
