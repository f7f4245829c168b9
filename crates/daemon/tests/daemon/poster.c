/* Prints two return addresses as offsets in its own file, as an adapter reports them: the post's, and its caller's. */
#define _GNU_SOURCE
#include <link.h>
#include <stdio.h>

static int print_offset(struct dl_phdr_info *module, size_t size, void *address)
{
    (void)size;
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        size_t within = (size_t)address - module->dlpi_addr - segment->p_vaddr;

        if (segment->p_type == PT_LOAD && within < segment->p_filesz)
            printf("%zu\n", within + segment->p_offset);
    }
    return 1;
}

__attribute__((noinline)) static void adapter(void)
{
    dl_iterate_phdr(print_offset, __builtin_return_address(0));
}

static inline void ibv_post_send(void)
{
    adapter();
    dl_iterate_phdr(print_offset, __builtin_return_address(0));
}

__attribute__((noinline)) void send_block(void)
{
    ibv_post_send(); /* posts */
    fflush(stdout);
}

int main(void)
{
    send_block(); /* calls */
    return 0;
}
