#include "check.h"

#include <stdlib.h>

// The library chooses the tree, so the bytes are not noted as arrivals.
static void broadcast(int root, int size)
{
    unsigned char *bytes = allocate(size);
    if (rank == root)
        fill(bytes, size, root, size);
    MPI_Bcast(bytes, size, MPI_BYTE, root, MPI_COMM_WORLD);
    CHECK(is_filled(bytes, size, root, size));
    free(bytes);
}

static void reductions(int count)
{
    long *terms = allocate(count * sizeof(long)), *results = allocate(count * sizeof(long));
    for (long n = 0; n < count; n++)
        terms[n] = n * (rank + 1);
    MPI_Allreduce(terms, results, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    for (long n = 0; n < count; n++)
        CHECK(results[n] == n * ranks * (ranks + 1) / 2);
    MPI_Scan(terms, results, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    for (long n = 0; n < count; n++)
        CHECK(results[n] == n * (rank + 1) * (rank + 2) / 2);
    MPI_Reduce(terms, results, count, MPI_LONG, MPI_MAX, ranks - 1, MPI_COMM_WORLD);
    for (long n = 0; n < count && rank == ranks - 1; n++)
        CHECK(results[n] == n * ranks);
    free(terms);
    free(results);
}

static void all_to_all(int share)
{
    unsigned char *out = allocate(share * ranks), *in = allocate(share * ranks);
    for (int other = 0; other < ranks; other++)
        fill(out + other * share, share, rank, other);
    MPI_Alltoall(out, share, MPI_BYTE, in, share, MPI_BYTE, MPI_COMM_WORLD);
    for (int other = 0; other < ranks; other++) {
        CHECK(is_filled(in + other * share, share, other, rank));
        note_arrival(other, share);
    }
    free(out);
    free(in);
}

static void gather_and_scatter(void)
{
    int *all = allocate(ranks * sizeof(int)), mine = rank * rank, back;
    MPI_Gather(&mine, 1, MPI_INT, all, 1, MPI_INT, 0, MPI_COMM_WORLD);
    for (int other = 0; other < ranks; other++)
        all[other] += other;
    MPI_Scatter(all, 1, MPI_INT, &back, 1, MPI_INT, 0, MPI_COMM_WORLD);
    CHECK(back == mine + rank);
    free(all);
}

static void without_blocking_among_alternate_ranks(void)
{
    MPI_Comm alternate;
    MPI_Request request;
    int sum, expected = 0;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &alternate);
    MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, alternate, &request);
    for (int other = rank % 2; other < ranks; other += 2)
        expected += other;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(sum == expected);
    MPI_Comm_free(&alternate);
}

void collectives(void)
{
    broadcast(0, 5);
    broadcast(ranks - 1, 100000);
    reductions(2);
    reductions(5000);
    all_to_all(8);
    all_to_all(2 * MIB / ranks);
    gather_and_scatter();
    without_blocking_among_alternate_ranks();
}
