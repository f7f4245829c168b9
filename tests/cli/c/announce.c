/* A preload library that says which program it is in. */
#include <errno.h>
#include <stdio.h>

__attribute__((constructor)) static void announce(void)
{
    dprintf(1, "preloaded into %s\n", program_invocation_short_name);
}
