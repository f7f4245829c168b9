/*
 * The cost of one bare process_vm_writev, the least that a one-sided write by system call can take.
 *
 * Usage: vm_writev WRITER_CPU TARGET_CPU BYTES CALLS
 * Prints the median and the mean time of a call, in microseconds.
 */
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"

/* Calls are timed in groups, so that reading the clock adds next to nothing to each. */
enum { GROUP = 16, WARM_UP_CALLS = 1000 };

/* Forks a process that owns a copy of `buffer` and sleeps until `*release` is closed. */
static pid_t start_target(int cpu, char *buffer, size_t bytes, int *release)
{
    int ready[2], done[2];
    char byte = 0;

    if (pipe(ready) || pipe(done))
        err(1, "pipe");
    pid_t target = fork();
    if (target < 0)
        err(1, "fork");
    if (target == 0) {
        close(done[1]);
        pin(cpu);
        memset(buffer, 0, bytes);
        _exit(write(ready[1], &byte, 1) != 1 || read(done[0], &byte, 1) != 0 || buffer[bytes - 1] != 1);
    }
    close(ready[1]);
    if (read(ready[0], &byte, 1) != 1)
        errx(1, "the target did not start");
    *release = done[1];
    return target;
}

static void write_many(pid_t target, const struct iovec *buffer, int calls)
{
    for (int i = 0; i < calls; i++)
        if (process_vm_writev(target, buffer, 1, buffer, 1, 0) != (ssize_t)buffer->iov_len)
            err(1, "process_vm_writev");
}

int main(int argc, char **argv)
{
    if (argc != 5 || atoi(argv[3]) < 1 || atoi(argv[4]) < GROUP)
        errx(2, "usage: vm_writev WRITER_CPU TARGET_CPU BYTES CALLS (at least %d)", GROUP);
    size_t bytes = atoi(argv[3]), groups = atoi(argv[4]) / GROUP;
    struct iovec buffer = { .iov_base = malloc(bytes), .iov_len = bytes };
    double *times = calloc(groups, sizeof *times), total = 0;
    if (!buffer.iov_base || !times)
        err(1, "malloc");

    int release, status;
    pid_t target = start_target(atoi(argv[2]), buffer.iov_base, bytes, &release);
    pin(atoi(argv[1]));
    memset(buffer.iov_base, 1, bytes);

    write_many(target, &buffer, WARM_UP_CALLS);
    for (size_t i = 0; i < groups; i++) {
        double start = now_us();

        write_many(target, &buffer, GROUP);
        times[i] = (now_us() - start) / GROUP;
        total += times[i];
    }

    close(release);
    if (waitpid(target, &status, 0) != target || status != 0)
        errx(1, "the bytes did not reach the target");
    printf("%.4f %.4f\n", median(times, groups), total / groups);
    free(times);
    free(buffer.iov_base);
    return 0;
}
