// Usage: check [forever]
// Each rank prints "rank R of N on HOST passed, B bytes from other hosts".
// With `forever`, each prints "rank R is pid P" and exchanges messages until the job is ended.
#include "check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int rank, ranks;

static char (*hosts)[MPI_MAX_PROCESSOR_NAME];
static size_t from_other_hosts;

void check(bool holds, const char *condition, const char *file, int line)
{
    if (holds)
        return;
    fprintf(stderr, "%s:%d: on rank %d, this is false: %s\n", file, line, rank, condition);
    MPI_Abort(MPI_COMM_WORLD, 1);
    abort();
}

void *allocate(size_t size)
{
    void *memory = calloc(1, size + 1);
    CHECK(memory);
    return memory;
}

static unsigned char byte_at(size_t place, int author, int topic)
{
    return ((unsigned)place + 7919u * author + 104729u * topic + 1) * 2654435761u >> 24;
}

void fill(unsigned char *bytes, size_t size, int author, int topic)
{
    for (size_t place = 0; place < size; place++)
        bytes[place] = byte_at(place, author, topic);
}

bool is_filled(const unsigned char *bytes, size_t size, int author, int topic)
{
    for (size_t place = 0; place < size; place++)
        if (bytes[place] != byte_at(place, author, topic))
            return false;
    return true;
}

void note_arrival(int author, size_t size)
{
    if (strcmp(hosts[author], hosts[rank]) != 0)
        from_other_hosts += size;
}

int ahead(int steps)
{
    return (rank + steps) % ranks;
}

int behind(int steps)
{
    return (rank + ranks - steps) % ranks;
}

// The library must agree with the hosts' names about which ranks can share memory.
static void locality(void)
{
    char host[MPI_MAX_PROCESSOR_NAME] = "";
    int length, namesakes = 0, neighbours;
    MPI_Get_processor_name(host, &length);
    hosts = allocate(ranks * sizeof *hosts);
    MPI_Allgather(host, sizeof host, MPI_CHAR, hosts, sizeof host, MPI_CHAR, MPI_COMM_WORLD);
    for (int other = 0; other < ranks; other++)
        namesakes += strcmp(hosts[other], host) == 0;

    MPI_Comm sharing;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &sharing);
    MPI_Comm_size(sharing, &neighbours);
    CHECK(neighbours == namesakes);
    MPI_Comm_free(&sharing);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    locality();
    point_to_point();
    if (argc > 1 && strcmp(argv[1], "forever") == 0) {
        printf("rank %d is pid %d\n", rank, getpid());
        fflush(stdout);
        for (;;)
            point_to_point();
    }
    collectives();
    one_sided();
    printf("rank %d of %d on %s passed, %zu bytes from other hosts\n", rank, ranks, hosts[rank],
           from_other_hosts);
    return MPI_Finalize();
}
