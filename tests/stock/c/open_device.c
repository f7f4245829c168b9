/* Opens the first device and waits, so that a test can see which libraries it has loaded. */
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);

    if (!devices || !devices[0] || !ibv_open_device(devices[0]))
        errx(1, "no device opens");
    puts("open");
    fflush(stdout);
    sleep(600);
    return 0;
}
