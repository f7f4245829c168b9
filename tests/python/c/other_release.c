/* As much of a libibverbs as shows which release it is, for one whose provider no machine has. */

#include <dirent.h>
#include <stddef.h>

void ibv_cmd_get_context(void)
{
}

void verbs_register_driver_200(void)
{
}

void *ibv_get_device_list(void)
{
    DIR *devices = opendir("/sys/class/infiniband_verbs");
    if (devices)
        closedir(devices);
    return NULL;
}
